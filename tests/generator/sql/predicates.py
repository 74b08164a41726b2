"""Random conditions. None raises an error on a row, so the order of evaluation never shows."""

import copy
import re

from tests.generator.data.kinds import CASELESS
from tests.generator.data.literals import array_text
from tests.generator.data.operands import Operands
from tests.generator.data.tables import Column, Table
from tests.generator.sql.expressions import Expressions

COMPARISONS = ["<", "<=", "=", "<>", ">=", ">"]
COLLATIONS = ['"C"', '"en-x-icu"', '"sv-x-icu"', "caseless"]


class Predicates:
    """Writes the conditions of one query, noting in `used` the kinds that it wrote."""

    def __init__(self, table: Table, operands: Operands) -> None:
        self.table = table
        self.columns = table.columns
        self.operands = operands
        self.expressions = Expressions(operands)
        self.rng = operands.rng
        self.used: set[str] = set()

    def over(self, columns: list[Column]) -> "Predicates":
        """Writes conditions on other columns for the same query."""
        other = copy.copy(self)
        other.columns = columns
        return other

    def tree(self, depth: int) -> str:
        rng = self.rng
        if depth == 0 or rng.random() < 0.25:
            return self.leaf(rng.choice(self.columns))
        if rng.random() < 0.2:
            test = rng.choice(["NOT {}"] * 6 + ["{} IS NOT TRUE", "{} IS FALSE", "{} IS UNKNOWN"])
            return test.format(f"({self.tree(depth - 1)})")
        branches = [f"({self.tree(depth - 1)})" for _ in range(rng.randint(2, 3))]
        return rng.choice([" AND ", " OR "]).join(branches)

    def leaf(self, column: Column) -> str:
        writers = [self.comparison] * 4
        writers += [self.between, self.null_test, self.distinct, self.in_list, self.quantified, self.expression]
        if self._peers(column):
            writers += [self.two_columns] * 2
        if column.kind.family == "boolean":
            writers += [self.boolean_test] * 6
        if column.kind.family == "text":
            writers += [self.collated] * 2
            if column.kind is not CASELESS:
                writers += [self.like] * 4 + [self.regex] * 2
        writer = self.rng.choice(writers)
        self.used.add(writer.__name__)
        return writer(column)

    def comparison(self, column: Column) -> str:
        sides = [column.ref, self.operands.any(column)]
        if self.rng.random() < 0.2:
            sides.reverse()
        return f" {self.rng.choice(COMPARISONS)} ".join(sides)

    def between(self, column: Column) -> str:
        form = self.rng.choice(["BETWEEN", "BETWEEN SYMMETRIC", "NOT BETWEEN"])
        return f"{column.ref} {form} {self.operands.any(column)} AND {self.operands.any(column)}"

    def null_test(self, column: Column) -> str:
        return f"{column.ref} IS {self._maybe_not()}NULL"

    def distinct(self, column: Column) -> str:
        return f"{column.ref} IS {self._maybe_not()}DISTINCT FROM {self.operands.any(column)}"

    def in_list(self, column: Column) -> str:
        items = [self.operands.same_type(column) for _ in range(self.rng.choice([1, 2, 3, 5, 12]))]
        return f"{column.ref} {self._maybe_not()}IN ({', '.join(items)})"

    def quantified(self, column: Column) -> str:
        rng = self.rng
        kind = self.operands.comparable_kind(column)
        values = [self.operands.value_as(column, kind) for _ in range(rng.choice([0, 2, 4, 9, 70]))]
        if rng.random() < 0.7:
            values = [value for value in values if value is not None]
        text = None if rng.random() < 0.02 else array_text(values)
        form = rng.choice(["= ANY"] * 5 + ["<> ALL"] * 3 + ["< ANY", ">= ALL", "<> ANY", "= ALL"])
        return f"{column.ref} {form} ({self.operands.write(text, kind.base + '[]')})"

    def expression(self, column: Column) -> str:
        return self.expressions.condition(self.expressions.infallible(column))

    def two_columns(self, column: Column) -> str:
        op = self.rng.choice([*COMPARISONS, "IS DISTINCT FROM", "IS NOT DISTINCT FROM"])
        return f"{column.ref} {op} {self.rng.choice(self._peers(column)).ref}"

    def boolean_test(self, column: Column) -> str:
        if self.rng.random() < 0.3:
            return f"{self._maybe_not()}{column.ref}"
        return f"{column.ref} IS {self._maybe_not()}{self.rng.choice(['TRUE', 'FALSE', 'UNKNOWN'])}"

    def collated(self, column: Column) -> str:
        collation, op = self.rng.choice(COLLATIONS), self.rng.choice(COMPARISONS)
        return f"{column.ref} COLLATE {collation} {op} {self.operands.same_type(column)}"

    def like(self, column: Column) -> str:
        rng = self.rng
        piece = self._piece(column).replace("\\", "\\\\")
        pattern = rng.choice(["{}%", "%{}", "%{}%", "_{}%", "{}", "%{}_"]).format(piece)
        op = self._maybe_not() + rng.choice(["LIKE", "LIKE", "ILIKE"])
        return f"{column.ref} {op} {self.operands.write(pattern, 'text')}"

    def regex(self, column: Column) -> str:
        piece = re.sub(r"\\", r"\\\\", self._piece(column))
        pattern = self.rng.choice(["^{}", "{}$", "{}", "{}|^b", "^[a-c]+{}"]).format(piece)
        op = self.rng.choice(["~", "~*", "!~", "!~*"])
        return f"{column.ref} {op} {self.operands.write(pattern, 'text')}"

    def _piece(self, column: Column) -> str:
        start = self.rng.randint(0, 1)
        return self.rng.choice(column.values)[start : start + self.rng.randint(1, 3)]

    def _maybe_not(self) -> str:
        return self.rng.choice(["", "NOT "])

    def _peers(self, column: Column) -> list[Column]:
        return [
            peer
            for peer in self.columns
            if peer is not column
            and peer.kind.family == column.kind.family
            and len({peer.kind.collation, column.kind.collation} - {""}) < 2
        ]
