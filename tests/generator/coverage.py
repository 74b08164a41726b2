"""Measures how much of a run really tested the device.

The outcomes of one table's queries are correlated: on an empty table, for example, no query launches a kernel. Tables
are independent of each other, so each table is one observation, namely the share of its queries that had an outcome.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tests.generator.dashboards.families import FAMILIES

# The least shares for each family of dashboard queries, as in USUAL.
USUAL_FOR_FAMILIES = {"on device": 0.35, "wholly": 0.08}
# With a working device, the mean share of each outcome is at least this. Empty tables, NULL operands, errors and
# segments skipped whole keep these well below 1.
USUAL = {
    "all": {"on device": 0.48, "refined": 0.08, "sorted": 0.05},
    "scan": {"on device": 0.55, "no recheck": 0.45, "index only": 0.12},
    "aggregate": {"on device": 0.55, "no recheck": 0.4},
    "rescan": {"on device": 0.6},
    "cl_select": {"on device": 0.45},
    "cl_filter": {"on device": 0.35},
    "key": {"on device": 0.5, "no recheck": 0.35},
    "filter": {"on device": 0.5, "no recheck": 0.4},
    "distinct": {"on device": 0.55, "no recheck": 0.45},
    "join rows": {"on device": 0.28},
    "join groups": {"on device": 0.3},
    "join distinct": {"on device": 0.3},
    "join top rows": {"on device": 0.25},
    "join rescan": {"on device": 0.25},
    "top rows": {"on device": 0.5, "no recheck": 0.4},
    "top groups": {"on device": 0.5, "no recheck": 0.35},
    "few groups": {"on device": 0.4},
    "many groups": {"on device": 0.6, "spilled": 0.08},
    "having": {"on device": 0.6, "narrowed": 0.25, "in passes": 0.1},
    "first groups": {"on device": 0.5, "narrowed": 0.35, "in passes": 0.1},
    "any groups": {"on device": 0.5, "narrowed": 0.35},
    "several sets": {"on device": 0.6, "in passes": 0.1},
    "select distinct": {"on device": 0.6},
    "nested": {"on device": 0.5, "in passes": 0.1},
    "correlated": {"on device": 0.5},
    "parameters": {"on device": 0.4},
    "guarded": {"on device": 0.25},
    "sets": {"on device": 0.33},
    "aliased": {"on device": 0.4},
    "cursor": {"on device": 0.5},
    "current of": {"on device": 0.22},
    "role": {"on device": 0.24},
    **dict.fromkeys(FAMILIES, USUAL_FOR_FAMILIES),
}
# The least share of a feature's queries that run on the device, by its shape. Other shapes get LEAST_USUAL, because a
# join may have an empty input or fall back, and some features mostly raise an error.
USUAL_FOR_FEATURES = {"scan": 0.45, "distinct": 0.4, "top rows": 0.45, "top groups": 0.45}
LEAST_USUAL = 0.1
# Some features of these shapes seldom or never launch a kernel, so each is judged only as a whole.
UNJUDGED = ("guarded", "role", *FAMILIES)
# A share is too low only if a working device would show it less often than this.
SIGNIFICANCE = 1e-8
# A run that has no query of some shape, or none with a usual outcome, after this many tables will never have one.
TABLES_FOR_EVERY_SHAPE = 200
OUTCOMES = [
    "cases",
    "on device",
    "wholly",
    "no recheck",
    "refined",
    "streamed",
    "sorted",
    "index only",
    "narrowed",
    "in passes",
    "spilled",
    "fell back",
    "raised",
]


@dataclass(frozen=True)
class Share:
    """The mean share of an outcome over the tables that had queries of one shape or feature, the `heading`."""

    heading: str
    outcome: str
    usual: float
    mean: float
    tables: int

    @property
    def is_low(self) -> bool:
        return self.mean < self.usual / 2

    @property
    def is_missing(self) -> bool:
        """Whether a shape has never had the outcome.

        A feature may be too rare for that, and need only have occurred.
        """
        return not self.mean if self.heading in USUAL else not self.tables

    @property
    def chance(self) -> float:
        """Hoeffding's bound on the chance of so low a mean, which holds however a table's queries are correlated."""
        pairs = [(self.mean, self.usual), (1 - self.mean, 1 - self.usual)]
        return math.exp(-self.tables * sum(seen * math.log(seen / usual) for seen, usual in pairs if seen))

    def __str__(self) -> str:
        found = f"{self.mean:.0%} counted as {self.outcome!r} over {self.tables} tables"
        return f"{self.heading}: only {found}, where at least {self.usual:.0%} is usual"


class Coverage:
    """Counts outcomes for each shape of query, and for each feature of a shape.

    A run that is limited to some `families` is judged by those alone. The shares of "all" leave dashboard queries out.
    """

    def __init__(self, families: Collection[str] = ()) -> None:
        self._families = families
        self._tables: set[int] = set()
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._by_table: defaultdict[str, defaultdict[int, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))

    def add(self, table: int, headings: list[str], outcomes: list[str]) -> None:
        self._tables.add(table)
        is_dashboard = headings[0] in FAMILIES
        for heading in ["all", *(["all dashboards"] if is_dashboard else []), *headings]:
            self.counts[heading].update(["cases", *outcomes])
        for heading in headings if is_dashboard else ["all", *headings]:
            self._by_table[heading][table].update(["cases", *outcomes])

    @property
    def cases(self) -> int:
        return self.counts["all"]["cases"]

    def shortfalls(self) -> list[str]:
        """The shares that are too low to be bad luck."""
        is_long = len(self._tables) >= TABLES_FOR_EVERY_SHAPE
        low = (share for share in self._shares() if share.is_low)
        return [str(share) for share in low if share.chance < SIGNIFICANCE or (is_long and share.is_missing)]

    def is_conclusive(self) -> bool:
        """Whether every shape has used the device often enough, or some shape or feature certainly has not."""
        return bool(self.shortfalls()) or not any(share.is_low for share in self._shares() if share.heading in USUAL)

    def _shares(self) -> Iterator[Share]:
        headings = {*USUAL, *(name for name in self._by_table if name.partition(":")[0] not in UNJUDGED)}
        for heading in sorted(headings.intersection(self._families or headings)):
            shape, tables = heading.partition(":")[0], self._by_table[heading].values()
            for outcome, usual in USUAL.get(heading, {"on device": USUAL_FOR_FEATURES.get(shape, LEAST_USUAL)}).items():
                total = sum(counts[outcome] / counts["cases"] for counts in tables)
                yield Share(heading, outcome, usual, total / max(1, len(tables)), len(tables))

    def __str__(self) -> str:
        lines = [" " * 36 + "".join(f"{outcome:>12}" for outcome in OUTCOMES)]
        for heading, counts in sorted(self.counts.items()):
            lines.append(f"{heading:36}" + "".join(f"{counts[o]:12}" for o in OUTCOMES))
        return "\n".join(lines)
