"""Makes tables and the headline chart from the files that `python -m bench --json` wrote. It needs no server.

Files of the same device and scale are combined. Where two hold the same figure or suite, the later file counts.
The chart shows the suites and the case `live`, for the device and scale that have the most of them.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from bench.suite.render import render
from bench.summary import tables
from bench.summary.chart import draw
from bench.summary.files import Results, read
from bench.summary.headline import Headline

_LEGEND = "milliseconds, and in brackets how many times faster opencl_ext is"


def _print_details(runs: Sequence[Results]) -> None:
    for results in runs:
        if table := tables.cases(results):
            print(f"{results.title}: {_LEGEND}\n\n{table}")
        for name, suite in results.suites.items():
            print(f"{name} on {results.title}: {_LEGEND}\n\n{render(suite)}")
        for case in sorted(results.failed):
            print(f"warning: the case {case} failed on {results.title}", file=sys.stderr)
    for device in dict.fromkeys(results.device for results in runs):
        if table := tables.growth([results for results in runs if results.device == device]):
            print(table)


def _print_headline(headline: Headline) -> None:
    if headline.suites:
        print(f"Geometric means on {headline.title}:\n\n{tables.suites(headline.suites)}")
    if headline.live:
        print(f"A live table on {headline.title}:\n\n{tables.live(headline.live)}")


def _write_chart(headlines: Sequence[Headline], path: Path) -> None:
    if not headlines:
        sys.exit("error: no file has a time of opencl_ext for a suite or for the case live")
    chosen = max(headlines, key=lambda headline: (headline.parts, headline.scale))
    for headline in headlines:
        if headline is not chosen:
            print(f"warning: the chart leaves out {headline.title}", file=sys.stderr)
    try:
        path.write_text(draw(chosen), encoding="utf-8")
    except OSError as error:
        sys.exit(f"error: cannot write the chart: {error}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.summary", description=__doc__)
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the headline chart here, as SVG")
    options = parser.parse_args(arguments)
    try:
        runs = read(options.files)
        headlines = [headline for headline in map(Headline.of, runs) if headline.parts]
    except (OSError, ValueError, KeyError, TypeError) as error:
        sys.exit(f"error: cannot read the benchmark's results: {error!r}")
    _print_details(runs)
    for headline in headlines:
        _print_headline(headline)
    if options.chart is not None:
        _write_chart(headlines, options.chart)


if __name__ == "__main__":
    main()
