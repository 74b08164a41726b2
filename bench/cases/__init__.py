"""The cases. To add one, write a function that takes the Run, and list it here with the data that it needs."""

from collections.abc import Callable
from dataclasses import dataclass

from bench.cases import (
    aggregates,
    arrays,
    build,
    cancel,
    choices,
    connections,
    dashboard,
    dirty,
    file,
    filters,
    growth,
    limits,
    live,
    panel,
    parts,
    points,
    select,
    ssb,
    sweep,
    top_ten,
    tpch,
    transactions,
    weblog,
    write_overhead,
    writes,
)
from bench.cases.lineitem import Q1_INDEX, Q6_INDEX, RANKING_INDEX, SHIPPING_INDEX, SUPPLIER_INDEX, need
from bench.options import FILE_CASE
from bench.provisioning import Need
from bench.run import Run


@dataclass(frozen=True)
class Case:
    """The chosen cases' `needs` are met together, before the first one runs."""

    measure: Callable[[Run], None]
    needs: tuple[Need, ...] = ()


# The cases run in this order. `dirty` comes last because it changes lineitem.
CASES = {
    "build": Case(build.build, (need(None, with_duckdb=False),)),
    "select": Case(select.select, (need(Q6_INDEX),)),
    "q6": Case(aggregates.q6, (need(Q6_INDEX),)),
    "q6_count": Case(aggregates.q6_count, (need(Q6_INDEX),)),
    "q1": Case(aggregates.q1, (need(Q1_INDEX),)),
    "q12_filter": Case(filters.q12_filter, (need(SHIPPING_INDEX),)),
    "q19_filter": Case(filters.q19_filter, (need(SHIPPING_INDEX),)),
    "suppkey": Case(aggregates.suppkey, (need(SUPPLIER_INDEX),)),
    "top_ten": Case(top_ten.top_ten, (need(RANKING_INDEX),)),
    "q14": Case(parts.q14, parts.NEEDS),
    "q19": Case(parts.q19, parts.NEEDS),
    "panel": Case(panel.panel, (panel.NEED,)),
    "ssb": Case(ssb.ssb, ssb.NEEDS),
    "tpch": Case(tpch.tpch, tpch.NEEDS),
    "weblog": Case(weblog.weblog, (weblog.NEED,)),
    "dashboard": Case(dashboard.dashboard, dashboard.NEEDS),
    FILE_CASE: Case(file.file),
    "choices": Case(choices.choices),
    "growth": Case(growth.growth, (growth.NEED,)),
    "limits": Case(limits.limits, (need(Q6_INDEX),)),
    "connections": Case(connections.connections, (need(Q6_INDEX, with_duckdb=False),)),
    "sweep": Case(sweep.sweep, (need(Q6_INDEX, with_duckdb=False),)),
    "arrays": Case(arrays.arrays),
    "points": Case(points.points, (points.NEED,)),
    "writes": Case(writes.writes),
    "transactions": Case(transactions.transactions),
    "upkeep": Case(write_overhead.write_overhead),
    "live": Case(live.live, (live.NEED,)),
    "cancel": Case(cancel.cancel),
    "dirty": Case(dirty.dirty, (dirty.NEED,)),
}
