"""Makes tables and the headline chart from the files that `python -m bench --json` wrote. It needs no server.

Where files of one device and scale hold the same figure, the later file counts.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench.bars import Bars
from bench.cases.ssb import MEAN
from bench.report import markdown_table, number
from bench.suite.render import render

# By case and section.
_HEADLINES = {
    ("tpch", "geometric mean, all 22"): "TPC-H, all 22 (mean)",
    ("weblog", "geometric mean, all 43"): "Web log, all 43 (mean)",
    ("ssb", MEAN): "Star Schema Benchmark (mean)",
    ("q6", ""): "TPC-H Q6",
    ("q1", ""): "TPC-H Q1",
    ("q14", ""): "TPC-H Q14",
    ("q19", ""): "TPC-H Q19",
    ("panel", ""): "Five-minute averages for 8 hosts",
    ("top_ten", ""): "The ten dearest line items",
    ("select", ""): "All columns of 1 row in 85,000",
}
_PEERS = ("PostgreSQL", "DuckDB")
_LEGEND = "milliseconds, and in brackets how many times faster opencl_ext is"

# Values by case and section, and then by label and unit.
Figures = dict[tuple[str, str], dict[tuple[str, str], float]]


def read_suites(paths: Sequence[Path]) -> dict[str, str]:
    """Each suite's table, by its title. The table itself says which queries failed."""
    tables: dict[str, str] = {}
    for path in paths:
        results = json.loads(path.read_text())
        where = f"on {results['run'].get('device', 'no device')}, scale {results['run']['scale']:g}"
        tables |= {f"{name} {where}": render(suite) for name, suite in results.get("suites", {}).items()}
    return tables


def read(paths: Sequence[Path]) -> dict[str, dict[float, Figures]]:
    """By device and scale; of a suite, only its mean. A failed case gives none: its answers may have been wrong."""
    devices: dict[str, dict[float, Figures]] = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    for path in paths:
        results = json.loads(path.read_text())
        figures = devices[results["run"].get("device", "no device")][results["run"]["scale"]]
        failed = {entry["case"] for entry in results["figures"] if "failure" in entry}
        for entry in results["figures"]:
            is_wanted = (
                entry["case"] not in results.get("suites", ()) or (entry["case"], entry["section"]) in _HEADLINES
            )
            if "value" in entry and "bound" not in entry and is_wanted and entry["case"] not in failed:
                figures[entry["case"], entry["section"]][entry["label"], entry["unit"]] = entry["value"]
    return devices


def _times(figures: Figures) -> dict[tuple[str, str], dict[str, float]]:
    return {
        place: {label: value for (label, unit), value in values.items() if unit == "ms"}
        for place, values in figures.items()
        if ("opencl_ext", "ms") in values
    }


def _query_rows(figures: Figures) -> Iterator[list[str]]:
    for place, times in _times(figures).items():
        own, kernels = times["opencl_ext"], times.get("kernel time")
        peers = [f"{number(times[peer])} ({number(times[peer] / own)})" if peer in times else "" for peer in _PEERS]
        yield [", ".join(filter(None, place)), number(own), "" if kernels is None else number(kernels), *peers]


def _growth(scales: dict[float, Figures]) -> str | None:
    """A figure grows no faster than the rows if its factor is at most the scale's."""
    grown = {
        scale: {
            f"{section}: {label}, {unit}": value
            for (case, section), values in figures.items()
            if case == "growth" and section
            for (label, unit), value in values.items()
        }
        for scale, figures in sorted(scales.items())
    }
    grown = {scale: values for scale, values in grown.items() if values}
    if len(grown) < 2:
        return None
    least = min(grown)
    rows = [
        [name, *(f"{number(at[name])} ({number(at[name] / first)}x)" if name in at else "" for at in grown.values())]
        for name, first in grown[least].items()
        if first
    ]
    return markdown_table(["Growth", *(f"Scale {scale:g} ({scale / least:g}x)" for scale in grown)], rows)


def _headline(devices: dict[str, dict[float, Figures]]) -> Bars:
    """Of the device and scale with the most headline cases, and of those the largest scale."""
    charts = []
    for device, scales in devices.items():
        for scale, figures in scales.items():
            times = _times(figures)
            rows = {
                title: {engine: times[place][engine] for engine in ("opencl_ext", *_PEERS) if engine in times[place]}
                for place, title in _HEADLINES.items()
                if place in times
            }
            charts.append((len(rows), scale, Bars(f"Query times at scale {scale:g} on {device}", rows)))
    count, _, chart = max(charts, key=lambda entry: entry[:2])
    if count == 0:
        sys.exit("error: no file has a time of opencl_ext for a headline case")
    return chart


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.summary", description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the headline cases here, as SVG")
    arguments = parser.parse_args()
    try:
        devices, suites = read(arguments.files), read_suites(arguments.files)
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"error: cannot read the benchmark's results: {error!r}")
    for device, scales in devices.items():
        for scale, figures in sorted(scales.items()):
            if rows := list(_query_rows(figures)):
                print(f"{device}, scale {scale:g}: {_LEGEND}\n")
                print(markdown_table(["Case", "opencl_ext", "Its kernels", *_PEERS], rows))
        if table := _growth(scales):
            print(table)
    for title, table in suites.items():
        print(f"{title}: {_LEGEND}\n\n{table}")
    if arguments.chart is not None:
        arguments.chart.write_text(_headline(devices).svg())


if __name__ == "__main__":
    main()
