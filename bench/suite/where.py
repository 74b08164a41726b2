"""Tells from a query's plan where it ran."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from bench.libpq import Connection
from bench.plans import Node, Plan, explain, is_device_node, node_name

# These nodes only pass rows on, so only the nodes below them count.
_PASSING = {
    *("Limit", "Result", "Subquery Scan", "CTE Scan", "Append", "Merge Append"),
    *("Gather", "Gather Merge", "Hash", "Materialize", "Memoize"),
}
_SORTS = {"Sort", "Incremental Sort"}
# PostgreSQL may handle this many rows beyond the answer's in a query that counts as wholly on the device.
_FEW_ROWS = 1000
_ROW_COUNTERS = {
    "Rows Aggregated by PostgreSQL": "aggregating",
    "Rows Rechecked": "rechecking",
    "Rows Removed by Filter": "filtering out",
}


class Placement(StrEnum):
    WHOLLY = "wholly on the device"
    PARTLY = "partly on the device"
    CUT_OFF = "planned on the device, and cut off"
    FELL_BACK = "fell back"
    NOT_AT_ALL = "not on the device"


@dataclass(frozen=True)
class Where:
    """`reasons` are the steps left to PostgreSQL, or why the query fell back, or why no index was used."""

    place: Placement
    reasons: tuple[str, ...] = ()

    def __str__(self) -> str:
        joint = ", and left to PostgreSQL: " if self.place is Placement.PARTLY else ": "
        return joint.join(filter(None, (self.place, "; ".join(self.reasons))))


def plan_with_reasons(session: Connection, sql: str) -> tuple[Plan, list[str]]:
    """The plan, and why the planner passed over each index that it did not use."""
    session.notices.clear()
    with session.settings({"opencl.explain_declined": "on", "client_min_messages": "notice"}):
        plan = explain(session, sql)
    return plan, [notice.partition(" was not used: ")[2] or notice for notice in session.notices]


def locate(plan: Plan, declined: list[str]) -> Where:
    """A plan that was not run shows no fallbacks or counts of rows, so it never counts as wholly on the device."""
    if fallbacks := plan.values("Fallback"):
        return Where(Placement.FELL_BACK, tuple(dict.fromkeys(fallbacks)))
    if not plan.uses_device:
        return Where(Placement.NOT_AT_ALL, tuple(dict.fromkeys(declined)))
    nodes = [node for node in plan.nodes() if node.get("Actual Loops") != 0]
    if not any(map(is_device_node, nodes)):
        return Where(Placement.NOT_AT_ALL, ("the device's nodes were never executed",))
    left = tuple(dict.fromkeys(step for node in nodes for step in _left_to_postgres(node)))
    if left:
        return Where(Placement.PARTLY, left)
    return Where(Placement.WHOLLY if "Actual Loops" in nodes[0] else Placement.CUT_OFF)


def _left_to_postgres(node: Node) -> Iterator[str]:
    name, loops = node_name(node), node.get("Actual Loops", 1)
    if is_device_node(node):
        if loops > 1:
            yield f"running {name} {loops:,} times"
    elif name in _SORTS:
        rows = sum(_rows(child) for child in _inputs(node))
        if rows > _rows(node) + _FEW_ROWS:
            yield f"sorting {rows:,} rows"
    elif name in ("Unique", "WindowAgg") and _reads_first_rows(node):
        rows = sum(_rows(child) for child in _inputs(node))
        if rows > _rows(node) + _FEW_ROWS:
            yield f"ranking {rows:,} rows"
    elif name == "Seq Scan" and "Actual Rows" in node and _rows(node) == node.get("Rows Removed by Filter", 0) == 0:
        return
    elif name not in _PASSING and not (name == "WindowAgg" and _reads_device_groups(node)):
        yield f"{name} on {node['Relation Name']}" if "Relation Name" in node else name
        return
    for counter, verb in _ROW_COUNTERS.items():
        if (rows := round(node.get(counter, 0))) > _FEW_ROWS:
            yield f"{verb} {rows:,} rows"


def _reads_device_groups(node: Node) -> bool:
    """Whether its rows are an OpenCLAggregate's groups, which may have passed through sorts and other windows."""
    if len(inputs := _inputs(node)) != 1:
        return False
    name = node_name(inputs[0])
    return name == "OpenCLAggregate" or (name in {"WindowAgg", *_SORTS, *_PASSING} and _reads_device_groups(inputs[0]))


def _reads_first_rows(node: Node) -> bool:
    """Whether a scan below it keeps only the first rows of each group."""
    operator = node.get("Device Plan")
    while operator and operator["Operator"] != "First Rows":
        operator = operator.get("Input")
    return bool(operator) or any(map(_reads_first_rows, node.get("Plans", ())))


def _inputs(node: Node) -> list[Node]:
    return [child for child in node.get("Plans", ()) if child["Parent Relationship"] in ("Outer", "Subquery")]


def _rows(node: Node) -> int:
    return int(node.get("Actual Rows", 0) * node.get("Actual Loops", 1))
