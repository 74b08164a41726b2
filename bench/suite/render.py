"""Makes a table of a suite's results, as the JSON file holds them."""

from typing import Any

from bench.bounds import Bound
from bench.report import markdown_table
from bench.suite.definition import OPENCL, PEERS
from bench.suite.results import SpeedUp, Time
from bench.suite.where import Placement, Where


def render(suite: dict[str, Any]) -> str:
    engines = [engine for engine in (OPENCL, *PEERS) if any(engine in query["times"] for query in suite["queries"])]
    rows = [[query["name"], *_cells(query, engines), _remark(query)] for query in suite["queries"]]
    rows += [[f"Geometric mean, {mean['title']}", *_cells(mean, engines), ""] for mean in suite["means"]]
    text = markdown_table(["Query", *engines, "Where it ran"], rows)
    if any(time["timed_out"] for query in suite["queries"] for time in query["times"].values()):
        text += "\nAfter a time-out, > marks a lower bound, < an upper bound, and ? a ratio of two lower bounds.\n"
    for peer in PEERS:
        if lost := [f"{loss['query']} ({_factor(loss)})" for loss in suite["losses"] if loss["to"] == peer]:
            text += f"\nSlower than {peer} in {len(lost)}: {', '.join(lost)}.\n"
    return text


def _cells(row: dict[str, Any], engines: list[str]) -> list[str]:
    cells = []
    for engine in engines:
        time, speed_up = row["times"].get(engine), row["speed_ups"].get(engine)
        cell = str(Time(**time)) if time else ""
        cells.append(f"{cell} ({_factor(speed_up)})" if speed_up else cell)
    return cells


def _factor(speed_up: dict[str, Any]) -> str:
    return str(SpeedUp(speed_up["factor"], Bound(speed_up["bound"])))


def _remark(query: dict[str, Any]) -> str:
    if query["failure"] is not None:
        return "FAILED"
    where = str(Where(Placement(query["where"]["place"]), query["where"]["reasons"])) if query["where"] else ""
    return where if query["checked_against"] else f"{where} (answer not checked)".lstrip()
