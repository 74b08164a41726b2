"""The summary's tables, in Markdown."""

from collections.abc import Sequence

from bench.bounds import Bound
from bench.report import markdown_table, number
from bench.suite.definition import DUCKDB, OPENCL, PEERS
from bench.summary.files import Results
from bench.summary.headline import Live, SuiteSummary


def suites(summaries: Sequence[SuiteSummary]) -> str:
    """The README's table. It has columns only for the engines that were run."""
    peers = [peer for peer in reversed(PEERS) if any(peer in suite.mean.times for suite in summaries)]
    heads = ["Suite", OPENCL]
    for peer in peers:
        heads += [peer, "Speed-up"]
    rows = []
    for suite in summaries:
        times, speed_ups = suite.mean.times, suite.mean.speed_ups
        row = [f"{suite.title}, {suite.extent}", f"{times[OPENCL]} ms"]
        for peer in peers:
            row += [f"{times[peer]} ms", f"{speed_ups[peer]}x"] if peer in times else ["not run", ""]
        rows.append([*row, _losses(suite)] if DUCKDB in peers else row)
    return markdown_table([*heads, "Queries that DuckDB wins"] if DUCKDB in peers else heads, rows)


def _losses(suite: SuiteSummary) -> str:
    if not suite.losses:
        return "None" if suite.over_duckdb else ""
    margins = [
        f"`{name}` by under 1%"
        if speed_up.factor < 1.01 and speed_up.bound is Bound.EXACT
        else f"`{name}` by {speed_up}x"
        for name, speed_up in suite.losses
    ]
    return f"{len(margins)}: {', '.join(margins)}"


def live(summary: Live) -> str:
    rows = [
        [phase.title, f"{number(phase.median)} ms", f"{number(phase.p99)} ms" if phase.p99 else ""]
        for phase in summary.phases
    ]
    table = markdown_table([summary.title, "Median", "99% within"], rows)
    return f"{table}\n{summary.cost_to_writers}\n" if summary.kept else table


def cases(results: Results) -> str | None:
    """A row for each query of the cases that are not suites."""
    rows = []
    for case, sections in results.cases.items():
        for title, section in sections.items():
            times = {label: value for (label, unit), value in section.items() if unit == "ms"}
            if case in results.suites or OPENCL not in times:
                continue
            kernels = number(times["kernel time"]) if "kernel time" in times else ""
            peers = [
                f"{number(times[peer])} ({number(times[peer] / times[OPENCL])})" if peer in times else ""
                for peer in PEERS
            ]
            rows.append([f"{case}, {title}" if title else case, number(times[OPENCL]), kernels, *peers])
    return markdown_table(["Case", OPENCL, "Its kernels", *PEERS], rows) if rows else None


def growth(runs: Sequence[Results]) -> str | None:
    """Compares the case `growth` between the scales of one device, each figure with its value at the least scale."""
    by_scale = {
        results.scale: {
            f"{title}: {label}, {unit}": value
            for title, section in results.cases["growth"].items()
            if title
            for (label, unit), value in section.items()
        }
        for results in runs
        if any(results.cases.get("growth", ()))
    }
    if len(by_scale) < 2:
        return None
    least = min(by_scale)
    rows = [
        [name, *(f"{number(at[name])} ({number(at[name] / first)}x)" if name in at else "" for at in by_scale.values())]
        for name, first in by_scale[least].items()
        if first
    ]
    return markdown_table(["Growth", *(f"Scale {scale:g} ({scale / least:g}x)" for scale in by_scale)], rows)
