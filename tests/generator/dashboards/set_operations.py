"""UNION, INTERSECT and EXCEPT."""

from tests.generator.dashboards.inputs import has_far_moments, is_within
from tests.generator.dashboards.sources import Source
from tests.generator.data.dimensions import Dimension
from tests.generator.data.kinds import has_one_spelling
from tests.generator.data.tables import Column
from tests.generator.sql.clauses import direction
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Alternatives, Query

OPERATORS = ["UNION", "UNION", "UNION ALL", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"]


def _are_compatible(a: Column, b: Column) -> bool:
    """Whether they have a common type and collation, to which every value can be cast."""
    if a.kind is b.kind:
        return True
    if a.kind.family != b.kind.family or a.kind.collation != b.kind.collation:
        return False
    if a.kind.family == "number":
        return is_within(a, 35) and is_within(b, 35)
    return not (has_far_moments(a) or has_far_moments(b))


class Branches:
    """Writes the inputs of one query. Each has columns like those of `model`."""

    def __init__(self, source: Source, dimensions: list[Dimension]) -> None:
        self.source, self.dimensions, self.rng = source, dimensions, source.rng
        self.features: set[str] = set()
        self.model = self.rng.sample(source.columns, self.rng.choice([1, 1, 1, 2, 2, 3]))
        self._is_counted = self.rng.random() < 0.12 and all(has_one_spelling(c.kind) for c in self.model)

    @property
    def width(self) -> int:
        return len(self.model) + self._is_counted

    def tree(self, leaves: int) -> tuple[str, str]:
        """A query, and the same with UNION ALL for each operator."""
        if leaves == 1:
            leaf = self._leaf()
            return leaf, leaf
        on_left, operator = self.rng.randint(1, leaves - 1), self.rng.choice(OPERATORS)
        self.features.update([operator, *(["nested"] if leaves > 2 else [])])
        (left, all_left), (right, all_right) = self.tree(on_left), self.tree(leaves - on_left)
        return f"({left}) {operator} ({right})", f"({all_left}) UNION ALL ({all_right})"

    def _leaf(self) -> str:
        rng = self.rng
        dimensions = [
            dimension
            for dimension in self.dimensions
            if all(self._like(column, dimension.columns) for column in self.model)
        ]
        if dimensions and rng.random() < 0.3:
            dimension = rng.choice(dimensions)
            columns, rows = dimension.columns, f"FROM {dimension.name}"
        else:
            # Inputs that overlap in part leave rows under every operator.
            share = rng.choice(["true", "true", f"id % {rng.randint(2, 5)} <> 1", f"id % {rng.randint(2, 9)} = 0"])
            columns, rows = self.source.columns, self.source.filtered(f"{self.source.conditions(0.5)} AND {share}")
        outputs = ", ".join(self._counterpart(column, columns).ref for column in self.model)
        if self._is_counted and all(has_one_spelling(c.kind) for m in self.model for c in self._like(m, columns)):
            self.features.add("of groups")
            return f"SELECT {outputs}, count(*) {rows} GROUP BY {outputs}"
        return f"SELECT {outputs}{', 1::bigint' if self._is_counted else ''} {rows}"

    def _like(self, model: Column, columns: list[Column]) -> list[Column]:
        return [column for column in columns if _are_compatible(model, column)]

    def _counterpart(self, model: Column, columns: list[Column]) -> Column:
        alike = self._like(model, columns)
        [column] = self.rng.choices(alike, [8 if column.origin == model.origin else 1 for column in alike])
        if column.kind is not model.kind:
            self.features.add("mixed types")
        return column


def set_operation(shape: str, predicates: Predicates, dimensions: list[Dimension]) -> Query:
    rng, source = predicates.rng, Source(predicates, dimensions)
    branches = Branches(source, dimensions)
    sql, every_row = branches.tree(rng.choice([2, 2, 2, 3, 3, 4]))
    if rng.random() < 0.15:
        return source.finish(Query(shape, f"SELECT count(*) FROM ({sql}) u"), *branches.features, "counted")

    query, is_ordered = Query(shape, sql), rng.random() < 0.3
    if is_ordered:
        terms = (" ".join([str(n + 1), *direction(rng)]) for n in range(branches.width))
        query.sql += f" ORDER BY {', '.join(terms)}{rng.choice(['', ' LIMIT 10'])}"
    if is_ordered or sql != every_row:
        names = ", ".join(f"u{n}" for n in range(branches.width))
        ranked = f"SELECT *, dense_rank() OVER (ORDER BY {names}) FROM ({every_row}) u ({names})"
        query.alternatives = Alternatives(ranked, is_ordered, may_repeat=True)
    return source.finish(query, *branches.features)
