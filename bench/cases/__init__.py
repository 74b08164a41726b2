"""The cases. To add one, write a function that takes the Run, and list it here."""

from collections.abc import Callable

from bench.cases import aggregates, arrays, build, connections, dirty, filters, limits, points, select, sweep, writes
from bench.run import Run

# In running order: neighbours share an index, and `dirty` comes last because it spoils the table.
CASES: dict[str, Callable[[Run], None]] = {
    "build": build.build,
    "select": select.select,
    "q6": aggregates.q6,
    "q6_count": aggregates.q6_count,
    "limits": limits.limits,
    "connections": connections.connections,
    "sweep": sweep.sweep,
    "q12_filter": filters.q12_filter,
    "q19_filter": filters.q19_filter,
    "suppkey": aggregates.suppkey,
    "arrays": arrays.arrays,
    "points": points.points,
    "writes": writes.writes,
    "q1": aggregates.q1,
    "dirty": dirty.dirty,
}
