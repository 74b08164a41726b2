"""An item of FROM, and the conditions on one or between two.

Each relation has an estimate of its rows, which errs on the high side. It keeps joins small enough for PostgreSQL.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tests.generator.data.kinds import CASELESS, INTEGER
from tests.generator.data.tables import Column
from tests.generator.sql.predicates import COMPARISONS, Predicates

MOST_PAIRS = 3000
# A join without a key needs a nested loop. Where those are disabled, its cost hides how bad the rest of a plan is.
MOST_ROWS_WITHOUT_KEY = 1100
SERIAL = "id"


@dataclass
class Relation:
    """An item of FROM.

    Some of its `columns` are serials, which are integers too small for a sum of two to overflow. `shown` are further
    outputs, which no index has. `implied` pairs a primary key with a column that depends on it.
    """

    sql: str
    columns: list[Column]
    rows: float
    shown: list[str] = field(default_factory=list)
    implied: list[tuple[str, str]] = field(default_factory=list)

    @property
    def serials(self) -> list[Column]:
        return [column for column in self.columns if column.is_serial]

    @property
    def serial(self) -> Column:
        return min(self.serials, key=lambda column: column.max_frequency)


def serial_column(name: str, count: int) -> Column:
    values = [str(number) for number in range(0, count + 1, count // 200 + 1)]
    column = Column(name, INTEGER, values, "int", "int", name, name, origin=SERIAL)
    return replace(column, max_frequency=1 / max(1, count), is_serial=True)


def merged(ref: str, parts: Sequence[Column]) -> Column:
    """A column whose values come from several of one type."""
    return replace(
        parts[0],
        ref=ref,
        values=[value for part in parts for value in part.values],
        max_frequency=max(part.max_frequency for part in parts),
        is_serial=all(part.is_serial for part in parts),
    )


def qualified(alias: str, columns: list[Column]) -> list[Column]:
    return [replace(column, ref=re.sub(rf"\b{column.name}\b", rf"{alias}.\g<0>", column.ref)) for column in columns]


def are_joinable(left: Column, right: Column) -> bool:
    """Whether PostgreSQL's own joins are right on the equality of these columns.

    Its planner takes keys that are unique under one collation to be unique under any other, and a semi-join on a
    caseless key would then repeat rows. Around a clock change a timestamptz and a local time are in different orders,
    so that a merge join fails with "mergejoin input data is out of order".
    """
    a, b = left.kind, right.kind
    return (
        a.family == b.family
        and (a is CASELESS) == (b is CASELESS)
        and (a.base == "timestamptz") == (b.base == "timestamptz")
    )


def condition(predicates: Predicates, columns: list[Column], depth: int = 0) -> str:
    rng = predicates.rng
    if depth:
        branches = [condition(predicates, columns, rng.randrange(depth)) for _ in range(2)]
        return f"({rng.choice([' OR ', ' OR ', ' AND ']).join(branches)})"
    column = rng.choice(columns)
    test = predicates.over([peer for peer in columns if are_joinable(column, peer)]).leaf(column)
    # Most conditions reject most rows, and a join of several such inputs would be empty. These forms also keep the rows
    # that an outer join has filled with NULL.
    return rng.choice(["({})", "({})", "(({}) IS NOT TRUE)", "(({}) IS NOT FALSE)"]).format(test)


class Link:
    """The conditions that join two relations. `keys` are the pairs of expressions that must be equal."""

    def __init__(self, predicates: Predicates, left: Relation, right: Relation, features: set[str]) -> None:
        self._predicates, self._rng, self._features = predicates, predicates.rng, features
        self._left, self._right = left, right
        self._candidates = [(a, b) for a in left.columns for b in right.columns if are_joinable(a, b)]
        self.keys: list[tuple[str, str]] = []
        self.columns: list[tuple[Column, Column]] = []
        self.pairs = left.rows * right.rows
        self._is_hashable = False

    def add_key(self) -> None:
        """Adds an equality, mostly of columns that have values in common.

        A further key should still leave some pairs.
        """

        def weight(a: Column, b: Column) -> float:
            affinity = 0.03 if a.origin != b.origin else 0.3 if a.origin == SERIAL else 1
            return affinity * (min(a.max_frequency, b.max_frequency) if self.keys else 1)

        rng = self._rng
        [(a, b)] = rng.choices(self._candidates, [weight(*pair) for pair in self._candidates])
        self._features.add(f"{a.kind.family} key")
        if a.kind is b.kind and rng.random() < 0.15:
            self._features.add("expression key")
            expression = self._predicates.expressions.infallible(replace(a, values=a.values + b.values))
            self.keys.append((expression.of(a.ref), expression.of(b.ref)))
            return
        self.keys.append((a.ref, b.ref))
        self.columns.append((a, b))
        # A second key may well depend on the first.
        self.pairs = min(self.pairs, self._left.rows * self._right.rows * min(a.max_frequency, b.max_frequency))
        self._is_hashable |= a.kind.family != "money" and (a.kind.family != "moment" or a.kind is b.kind)

    def add_serial_key(self, divisor: int) -> None:
        a, b = self._left.serial, self._right.serial
        self.keys.append((f"{a.ref} % {divisor}", f"{b.ref} % {divisor}"))
        self.pairs *= max(1 / divisor, min(a.max_frequency, b.max_frequency))
        self._is_hashable = True

    def complete(self, needs_hash: bool = False, residual_chance: float = 0.25) -> list[str]:
        """Adds keys until the pairs are few enough, and returns all conditions."""
        rng = self._rng
        needs_key = needs_hash or self._predicates.table.size > MOST_ROWS_WITHOUT_KEY
        if not self.keys and (needs_key or rng.random() < 0.96):
            self.add_key()
        while self.keys and rng.random() < 0.15:
            self.add_key()
        excess = self.pairs / max(MOST_PAIRS, self._left.rows, self._right.rows)
        if excess > 1 or (needs_hash and not self._is_hashable):
            self.add_serial_key(math.ceil(excess) + 1)
        if len(self.keys) != 1:
            self._features.add("several keys" if self.keys else "no key")
        conditions = [" = ".join(f"({end})" for end in rng.sample(key, 2)) for key in self.keys]
        while not conditions or rng.random() < residual_chance:
            self._features.add("residual")
            conditions.append(self._residual())
        return conditions

    def _residual(self) -> str:
        rng, (a, b) = self._rng, self._rng.choice(self._candidates)
        left, right = (condition(self._predicates, side.columns) for side in (self._left, self._right))
        operator = rng.choice(["<", "<=", "<>", ">=", ">", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"])
        total = f"({rng.choice(self._left.serials).ref} + {rng.choice(self._right.serials).ref})"
        arithmetic = f"{total} % 3 {rng.choice(COMPARISONS)} 1"
        return rng.choice([left, right, f"({left} OR {right})", f"({a.ref} {operator} {b.ref})", arithmetic])
