"""The rows that a dashboard's query reads: `t` alone or joined, sometimes under row security."""

from tests.generator.data.dimensions import Dimension
from tests.generator.data.literals import quote
from tests.generator.data.tables import MANY_GROUPS
from tests.generator.shapes import joins, roles
from tests.generator.sql.clauses import where
from tests.generator.sql.join_trees import Trees
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Query
from tests.generator.sql.relations import condition, serial_column
from tests.support.plans import Plan


class Source:
    """The FROM and WHERE of a query: `t` alone, `t` with some dimensions, or a random tree of joins.

    `serial` is a small integer column. The `serials` together identify a row, except in a tree. A tree brings its own
    conditions.
    """

    def __init__(self, predicates: Predicates, dimensions: list[Dimension], may_be_tree: bool = False) -> None:
        self.rng = rng = predicates.rng
        self.features = {"partitioned"} if predicates.table.partitioned else set()
        self.columns = list(predicates.columns)
        self.serial, self.serials = "id", ["id"]
        self._tables, self._tree, self._with_clause = "t", "", ""
        self._setup: list[str] = []
        self._required: list[str] = []

        roll = rng.random()
        if may_be_tree and roll < 0.07:
            self._grow_tree(Trees(predicates, dimensions))
        elif roll < (0.7 if predicates.table.has_large_dimensions else 0.22):
            count = 1 if predicates.table.size >= MANY_GROUPS else rng.choice([1, 1, 2])
            self._join(rng.sample(dimensions, count), predicates.table.size)
        self.predicates = predicates.over(self.columns)
        if rng.random() < 0.12:
            self._secure(predicates, dimensions)

    @property
    def is_joined(self) -> bool:
        return "join" in self.features

    def _grow_tree(self, trees: Trees) -> None:
        relation, self._tree = trees.top()
        self.features = {"join"} | (trees.features & {"partitioned"})
        self.columns, self.serial, self.serials = relation.columns, relation.serial.ref, []
        self._with_clause = trees.with_clause
        self._setup += joins.planner_settings(trees)

    def _join(self, dimensions: list[Dimension], size: int) -> None:
        self.features.add("join")
        for dimension in dimensions:
            join = self.rng.choice(["JOIN", "JOIN", "LEFT JOIN"])
            self._tables += f" {join} {dimension.name} ON {dimension.join_condition}"
            self.columns += [dimension.key, *dimension.attributes, serial_column(dimension.serial, dimension.rows)]
            self.serials.append(dimension.serial)
        if max(size, *(dimension.rows for dimension in dimensions)) > joins.MOST_FOR_NESTED_LOOP:
            self._setup += joins.NO_NESTED_LOOP

    def _secure(self, predicates: Predicates, dimensions: list[Dimension]) -> None:
        rng = self.rng
        self.features.add("row security")
        hides_thirds = not self._tree and rng.random() < 0.25
        self._setup += roles.tenant(predicates, dimensions, hides_thirds)
        if hides_thirds:
            # This raises an error on exactly the rows that a policy hides.
            self._required.append("checked(id % 3, '0') > 0")
        moods = [column for column in self.columns if column.kind.family == "mood"]
        if moods and not self._tree and rng.random() < 0.7:
            self.features.add("enum under policy")
            column = rng.choice(moods)
            self._required.append(f"{column.ref} {rng.choice(['=', '=', '<>'])} {quote(rng.choice(column.values))}")

    def conditions(self, chance: float = 0.4) -> str:
        """Returns the condition for WHERE, which is `true` if there is nothing to test."""
        drawn = [condition(self.predicates, self.columns, self.rng.choice([0, 0, 1]))]
        conditions = [*self._required, *(drawn if self.rng.random() < chance else [])]
        return where(self.predicates, *conditions).removeprefix(" WHERE ") or "true"

    def filtered(self, test: str) -> str:
        assert not self._tree
        return f"FROM {self._tables}" + ("" if test == "true" else f" WHERE {test}")

    def rows(self, chance: float = 0.4) -> str:
        """Returns the text from FROM to the end of WHERE. Each call draws new conditions."""
        return self._tree or self.filtered(self.conditions(chance))

    def finish(self, query: Query, *features: str) -> Query:
        query.with_clause = self._with_clause
        query.sql = query.with_clause + query.sql
        query.setup += self._setup
        if self.rng.random() < 0.15:
            query.setup.append("SET LOCAL work_mem = '64kB'")
        query.features = {*features, *self.features}
        query.on_device = Plan.uses_device
        return query
