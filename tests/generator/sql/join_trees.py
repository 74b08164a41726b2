"""Random trees of joins, whose inputs and conditions may have trees of their own."""

from dataclasses import replace

from tests.generator.data.dimensions import Dimension
from tests.generator.data.tables import Column
from tests.generator.sql import derived
from tests.generator.sql.clauses import ONE_TIME_FILTERS
from tests.generator.sql.derived import Derived
from tests.generator.sql.predicates import COMPARISONS, Predicates
from tests.generator.sql.relations import Link, Relation, are_joinable, condition, merged, qualified, serial_column

JOINS: dict[str, float] = {"JOIN": 8, "LEFT JOIN": 5, "RIGHT JOIN": 2, "FULL JOIN": 3}
INPUTS = {"computed": 5, "grouped": 4, "DISTINCT": 1, "UNION ALL": 3, "WITH": 2, "LIMIT": 0.5}
SUBQUERIES: dict[str, float] = {"EXISTS": 3, "NOT EXISTS": 3, "IN": 3, "NOT IN": 3, "scalar": 4}
# PostgreSQL may run a subquery again for each row. This limits the rows that it reads in all for one input.
MOST_READS = 60_000


class Trees:
    """Writes the relations of one query, noting in `features` what they have.

    `size` is always a number of tables, and `runs` is how often PostgreSQL may have to compute a relation.
    `planned` holds the aliases of the inputs that may be left to PostgreSQL's plan.
    """

    def __init__(self, predicates: Predicates, dimensions: list[Dimension]) -> None:
        self.predicates = predicates
        self.rng = predicates.rng
        self.features: set[str] = set()
        self.planned: set[str] = set()
        self.most_rows = self.most_runs = 0.0
        self._dimensions = dimensions
        self._aliases = 0
        self._tables: list[str] = []
        self._common: list[tuple[str, Derived]] = []

    @property
    def with_clause(self) -> str:
        items = [f"w{number} AS {how}({query.sql})" for number, (how, query) in enumerate(self._common)]
        return f"WITH {', '.join(items)} " if items else ""

    def top(self, runs: float = 1, outer: str = "") -> tuple[Relation, str]:
        """Returns a relation with at least one join or subquery, and its text from FROM to the end of WHERE.

        `outer` names an integer of an outer query, which WHERE then reads.
        """
        [size] = self.rng.choices([1, 2, 3, 4, 5, 8], [5, 10, 6, 3, 1, 0.3])
        relation = self._tree(size, runs, first=True)
        required = [f"coalesce({self.rng.choice(relation.serials).ref} % 4, 1) <> {outer}"] if outer else []
        return relation, self._source(relation, runs, 1 if size == 1 else 0.25, *required)

    def scalar(self, outer: Relation, runs: float) -> Column:
        """A subquery's value for each row of `outer`. It never has two rows."""
        rng, runs = self.rng, runs * max(1, outer.rows)
        if rng.random() < 0.25:
            self.features.add("single row")
            inner = self._table(runs)
            value, conditions = rng.choice(inner.columns), [f"{inner.serial.ref} = {rng.choice(outer.serials).ref}"]
        else:
            self.features.add("scalar")
            inner = self._tree(rng.choice([1, 1, 1, 2]), runs)
            value = derived.measure(self.predicates, inner)
            link = Link(self.predicates, outer, inner, self.features)
            # The device computes an aggregate for all outer rows at once only if equalities alone correlate it.
            conditions = link.complete(residual_chance=0.05) if rng.random() < 0.85 else []
        source = self._source(inner, runs, 0.05, *conditions)
        return replace(value, ref=f"(SELECT {value.ref} {source})", max_frequency=1, origin="")

    def _draw(self, weights: dict[str, float]) -> str:
        [choice] = self.rng.choices(list(weights), list(weights.values()))
        self.features.add(choice)
        return choice

    def _alias(self) -> str:
        self._aliases += 1
        return f"r{self._aliases}"

    def _source(self, relation: Relation, runs: float, subquery_chance: float, *required: str) -> str:
        rng, conditions = self.rng, list(required)
        if rng.random() < 0.3:
            conditions.append(condition(self.predicates, relation.columns, rng.choice([0, 0, 1, 2])))
        while rng.random() < subquery_chance:
            conditions.append(self._subquery_test(relation, runs))
            subquery_chance /= 5
        if rng.random() < 0.01:
            conditions.append(rng.choice(ONE_TIME_FILTERS))
        return f"FROM {relation.sql}" + (f" WHERE {' AND '.join(conditions)}" if conditions else "")

    def _tree(self, size: int, runs: float, first: bool = False) -> Relation:
        """Joins `size` inputs. The `first` input of a query is mostly `t`, which has the index."""
        if size == 1:
            return self._input(runs, first)
        on_right = self.rng.choice([1, self.rng.randint(1, size - 1)])
        if 1 < on_right < size - 1:
            self.features.add("bushy")
        return self._join(self._tree(size - on_right, runs, first), self._tree(on_right, runs), runs)

    def _join(self, left: Relation, right: Relation, runs: float) -> Relation:
        rng, join = self.rng, self._draw(JOINS)
        link = Link(self.predicates, left, right, self.features)
        conditions = link.complete(needs_hash=join == "FULL JOIN")
        rows = max(link.pairs, left.rows + right.rows if join == "FULL JOIN" else max(left.rows, right.rows))
        if rng.random() < 0.04:
            self.features.add("subquery in ON")
            conditions.append(self._subquery_test(replace(rng.choice([left, right]), rows=rows), runs))
        columns = left.columns + right.columns
        if join == "FULL JOIN":
            # These are the columns that USING would give.
            columns += [merged(f"coalesce({a.ref}, {b.ref})", [a, b]) for a, b in link.columns if a.kind is b.kind]
        self.most_rows = max(self.most_rows, rows)
        sql = f"({left.sql} {join} {right.sql} ON {' AND '.join(conditions)})"
        return Relation(sql, columns, rows, left.shown + right.shown, left.implied + right.implied)

    def _input(self, runs: float, first: bool) -> Relation:
        rng = self.rng
        if rng.random() > 1 / (3.5 + self._aliases):
            return self._series(runs) if not first and rng.random() < 0.05 else self._table(runs, first)
        form, planned_before = self._draw(INPUTS), len(self.planned)
        query = self._derived(rng.choice(["computed", "grouped", "UNION ALL"]) if form == "WITH" else form, runs, first)
        aliases = [self._alias() for _ in range(2 if form == "WITH" and rng.random() < 0.4 else 1)]
        if form == "LIMIT" or len(self.planned) > planned_before:
            self.planned.update(aliases)
        if form != "WITH":
            return query.named(aliases[0])
        self._common.append((rng.choice(["", "", "MATERIALIZED ", "NOT MATERIALIZED "]), query))
        reader, *others = (query.named(alias, f"w{len(self._common) - 1}") for alias in aliases)
        return self._join(reader, others[0], runs) if others else reader

    def _derived(self, form: str, runs: float, first: bool) -> Derived:
        rng = self.rng

        def rows() -> tuple[Relation, str]:
            relation = self._tree(rng.choice([1, 1, 1, 2]), runs, first)
            return relation, self._source(relation, runs, 0.1)

        if form == "UNION ALL":
            return derived.union(self.predicates, [rows() for _ in range(rng.choice([2, 2, 3]))])
        relation, source = rows()
        if form == "computed":
            # Pulled up, a subquery among the outputs is run for each row of the joins above.
            extra = [self.scalar(relation, runs * 5)] if rng.random() < 0.1 else []
            query = derived.projection(self.predicates, relation, source, extra)
            return replace(query, sql=f"{query.sql} OFFSET 0") if rng.random() < 0.1 else query
        write = {"grouped": derived.grouping, "DISTINCT": derived.distinct, "LIMIT": derived.first_rows}[form]
        return write(self.predicates, relation, source)

    def _series(self, runs: float) -> Relation:
        alias, count = self._alias(), min(self.rng.choice([3, 40, 300]), int(MOST_READS / runs) + 1)
        self.features.add("generate_series")
        self.planned.add(alias)
        columns = qualified(alias, [serial_column("g", count)])
        return Relation(f"generate_series(1, {count}) {alias} (g)", columns, count)

    def _table(self, runs: float, first: bool = False) -> Relation:
        rng, table = self.rng, self.predicates.table
        dimensions = [dimension for dimension in self._dimensions if runs <= 3 or dimension.rows * runs <= MOST_READS]
        may_be_t = runs <= 3 or table.size * runs <= MOST_READS
        if not (dimensions or may_be_t):
            return self._series(runs)
        alias = self._alias()
        if may_be_t and (not dimensions or rng.random() < (0.85 if first else 0.25)):
            name, relation = "t", self._t(alias)
        else:
            dimension = rng.choice(dimensions)
            name, relation = dimension.name, self._dimension(alias, dimension)
        if name in self._tables:
            self.features.add("self-join")
        self._tables.append(name)
        self.most_rows, self.most_runs = max(self.most_rows, relation.rows), max(self.most_runs, runs)
        return relation

    def _t(self, alias: str) -> Relation:
        table = self.predicates.table
        columns = qualified(alias, [*table.data_columns, serial_column("id", table.size)])
        if table.partitioned:
            self.features.add("partitioned")
        if not all(column.indexed for column in columns):
            self.planned.update([alias, "t"])
        item = f"(SELECT * FROM t WHERE {table.index_predicate})" if table.index_predicate else "t"
        return Relation(f"{item} {alias}", columns, table.size, [f"{alias}.spare", f"{alias}.spare", alias])

    def _dimension(self, alias: str, dimension: Dimension) -> Relation:
        key, *others = qualified(
            alias, [dimension.key, *dimension.attributes, serial_column(dimension.serial, dimension.rows)]
        )
        if not dimension.is_indexed:
            self.features.add("no index")
            self.planned.add(alias)
        implied = [(key.ref, others[0].ref)] if dimension.has_primary_key else []
        return Relation(f"{dimension.name} {alias}", [key, *others], dimension.rows, [f"{alias}.ctid"], implied)

    def _subquery_test(self, outer: Relation, runs: float) -> str:
        rng, form = self.rng, self._draw(SUBQUERIES)
        is_alone = rng.random() < 0.7
        if form == "scalar":
            value = self.scalar(outer, runs)
            peers = [column.ref for column in outer.columns if are_joinable(column, value)]
            operand = rng.choice(peers) if peers and rng.random() < 0.5 else self.predicates.operands.same_type(value)
            test = f"{value.ref} {rng.choice([f'{rng.choice(COMPARISONS)} {operand}'] * 4 + ['IS NULL'])}"
        else:
            test = self._membership(form, outer, runs, is_join=is_alone and form != "NOT IN")
        if is_alone:
            return test
        self.features.add("under OR")
        test = rng.choice(["{}", "{}", "{}", "({}) IS NULL", "({}) IS NOT TRUE"]).format(test)
        return f"({' OR '.join(rng.sample([test, condition(self.predicates, outer.columns)], 2))})"

    def _membership(self, form: str, outer: Relation, runs: float, is_join: bool) -> str:
        """PostgreSQL makes a join of a plain EXISTS, and reads an uncorrelated IN only once."""
        rng = self.rng
        is_correlated = "EXISTS" in form or rng.random() < 0.25
        if is_correlated and not (is_join and "EXISTS" in form and outer.rows < 5000):
            runs *= max(1, outer.rows)
        inner = self._tree(rng.choice([1, 1, 1, 2]), runs)
        link = Link(self.predicates, outer, inner, self.features)
        if "EXISTS" in form:
            return f"{form} (SELECT {self._source(inner, runs, 0.1, *link.complete())})"
        for _ in range(rng.choice([1] * 12 + [2])):
            link.add_key()
        subjects, outputs = (", ".join(ends) for ends in zip(*link.keys, strict=True))
        conditions = Link(self.predicates, outer, inner, self.features).complete() if is_correlated else []
        if form == "NOT IN" and rng.random() < 0.5:
            # One NULL would reject every row.
            conditions.append(f"({link.keys[0][1]}) IS NOT NULL")
        return f"({subjects}) {form} (SELECT {outputs} {self._source(inner, runs, 0.1, *conditions)})"
