"""A random table `t`, as the statements that give it its rows, index and history."""

from collections import Counter
from dataclasses import dataclass
from random import Random

from tests.generator.data.kinds import (
    INTEGER,
    INTERVAL,
    JOIN_KEYS,
    KINDS,
    MOMENTS,
    NUMERIC,
    TIME_ZONES,
    TIMESTAMP,
    TIMESTAMPTZ,
    ZONE_CHANGES,
    Kind,
    near_day,
)
from tests.generator.data.literals import Value, array_text, quote

# So many rows make three segments under the smallest maintenance_work_mem.
LARGE = 35_000
# This is somewhat more than a large dimension has.
MEDIUM = 16_000
# This is more groups than a hash table holds under the smallest opencl.memory_limit.
MANY_GROUPS = 3000
COMPACT = """SELECT cl_compact(c.oid::regclass) FROM pg_class c JOIN pg_am a ON a.oid = c.relam
WHERE a.amname = 'opencl' AND c.relkind = 'i'
  AND c.relnamespace = current_schema()::regnamespace"""
# Few bits leave rows undecided even in a small table.
DEVICE_BITS = [1, 2, 3, 4, 5, 7, 8] * 9 + list(range(1, 65))
TIGHT_LIMITS_KB = [1024, 1024, 1100, 1300]
# Planner settings, and the share of tables that get each. On tables this small PostgreSQL's own joins and sorts would
# mostly be cheaper, and the plans that the device path keeps as fallbacks would never be parallel.
PLANNERS: list[tuple[dict[str, object], float]] = [
    ({"enable_nestloop": "off", "enable_hashjoin": "off", "enable_mergejoin": "off", "cpu_tuple_cost": 10}, 0.75),
    ({"parallel_setup_cost": 0, "min_parallel_table_scan_size": 0, "cpu_tuple_cost": 10, "enable_seqscan": "on"}, 0.1),
    ({}, 0.15),
]
# Beside a disabled method's cost all joins look alike, and the planner may take a nested loop over two large tables.
LARGE_DIMENSIONS_PLANNER: dict[str, object] = {"enable_nestloop": "off", "cpu_tuple_cost": 10, "enable_seqscan": "on"}
USUAL_PLANNER = {name: "DEFAULT" for settings, _ in PLANNERS for name in settings} | {"enable_seqscan": "off"}


@dataclass
class Column:
    """A column of a table, or an expression that is used like one.

    `key` is the expression that the index holds, and `ref` is how a query refers to it. Columns of the same `origin`
    have values in common. `max_frequency` estimates the share of the rows that have the most common value.
    """

    name: str
    kind: Kind
    values: list[str]
    declaration: str
    stored_as: str
    key: str
    ref: str
    null_share: float = 0
    indexed: bool = True
    origin: str = ""
    max_frequency: float = 1
    is_serial: bool = False

    @property
    def summable(self) -> bool:
        return not any(value in self.values for value in self.kind.extremes)

    def draw(self, rng: Random) -> Value:
        return None if rng.random() < self.null_share else rng.choice(self.values)


def expression(sql: str, kind: Kind, values: list[str]) -> Column:
    """Returns a column that stands for an SQL expression."""
    return Column(sql, kind, values, kind.declaration, kind.base, sql, sql)


def max_frequency(values: list[str]) -> float:
    return max(Counter(values).values()) / len(values)


class Table:
    def __init__(self, rng: Random, large: bool, has_large_dimensions: bool, has_many_groups: bool) -> None:
        self._rng = rng
        self._inserted = 0
        self.partitioned = rng.random() < 0.2
        self.size = LARGE if large else rng.choice([0, 1, 7, 33, 65, 130, 130, 260, 260, 520, 1100])
        self.has_large_dimensions = has_large_dimensions
        if has_large_dimensions:
            self.size = MEDIUM
        self.has_many_groups = has_many_groups
        if has_many_groups:
            self.size = MANY_GROUPS
        self.time_zone = rng.choice(TIME_ZONES)
        limit_kb = rng.choice(TIGHT_LIMITS_KB if large else [0, 0, 1024, rng.randint(1024, 20_000)])
        limit_kb = 0 if has_large_dimensions or has_many_groups else limit_kb
        self.statements = [f"SET opencl.memory_limit = {limit_kb}"]
        [(planner, _)] = rng.choices(PLANNERS, [share for _, share in PLANNERS])
        planner = LARGE_DIMENSIONS_PLANNER if self.has_large_dimensions else planner
        self.statements.append("; ".join(f"SET {name} = {value}" for name, value in (USUAL_PLANNER | planner).items()))
        self.index_predicate = rng.choice([None] * 7 + ["id % 4 <> 0"])

        kinds = rng.choices(KINDS, k=rng.randint(2, 6))
        # A relative of the first column, to be compared with it.
        kinds.append(rng.choice([kind for kind in KINDS if kind.family == kinds[0].family]))
        kinds += rng.sample([rng.choice(JOIN_KEYS), rng.choice(JOIN_KEYS), rng.choice(MOMENTS)], rng.randint(1, 3))
        # The columns that dashboards read: the start and the end of an event, or an amount and a duration.
        kinds += rng.choice([[], [], [TIMESTAMPTZ] * 2, [TIMESTAMP] * 2, [NUMERIC, INTERVAL]])
        self.data_columns = [self._column(f"c{n}", kind) for n, kind in enumerate(kinds)]
        ids = [str(n) for n in range(self.size + 1)]
        self.columns = [*self.data_columns, Column("id", INTEGER, ids, "int", "int", "id", "id", origin="id")]
        if rng.random() < 0.15:
            rng.choice(self.data_columns).indexed = False
        self._write_history(self._create())

    def _column(self, name: str, kind: Kind) -> Column:
        rng = self._rng
        count = rng.choice([1, 3, 12, 12, 60, 60, 300, 2 * self.size + 1])
        if self.has_many_groups and rng.random() < 0.4:
            count = rng.choice([600, self.size])
        source = kind.ordinary
        if kind.family == "moment" and rng.random() < 0.5:
            source = near_day(rng.choice(ZONE_CHANGES[self.time_zone]), kind)
        values = [source(rng) for _ in range(count)]
        special = rng.choice([(), kind.edges, kind.edges + kind.extremes])
        values += rng.sample(special, rng.randint(0, len(special)))
        if rng.random() < 0.04:
            values = values[-1:]
        column = Column(name, kind, values, kind.declaration, kind.base, name, name, origin=name)
        column.max_frequency = max_frequency(values)
        column.null_share = rng.choices([0, 0.02, 0.2, 0.9, 1], [8, 4, 6, 1, 0.5])[0]

        roll = rng.random()
        if roll < 0.15:
            self.statements.append(f"CREATE DOMAIN {name}_domain AS {kind.declaration}")
            column.declaration = f"{name}_domain"
            if kind.family == "mood":
                # PostgreSQL finds no operator for a domain over an enum.
                column.ref = f"{name}::mood"
        elif roll < 0.25 and kind.family == "number":
            column.declaration = column.stored_as = "text"
            column.key = column.ref = f"({name}::{kind.declaration})"
        elif roll < 0.25 and kind.base == "text":
            column.key = column.ref = f"lower({name})"
        return column

    def _create(self) -> list[str]:
        """Creates the table, and returns the relations that are to have the index."""
        rng = self._rng
        columns = ", ".join(f"{c.name} {c.declaration}" for c in self.data_columns)
        create = f"CREATE TABLE t (id int, {columns}, spare int)"
        storage = f"WITH (autovacuum_enabled = off, fillfactor = {rng.choice([100, 70])})"
        if not self.partitioned:
            self.statements.append(f"{create} {storage}")
            return ["t"]

        cut = self.size // 3 + 1
        bounds = [f"FROM (0) TO ({cut})", f"FROM ({cut}) TO ({2 * cut})"]
        bounds = [f"FOR VALUES {bound}" for bound in bounds] + ["DEFAULT"]
        self.statements.append(f"{create} PARTITION BY RANGE (id)")
        for number, bound in enumerate(bounds):
            self.statements.append(f"CREATE TABLE t{number} PARTITION OF t {bound} {storage}")
        return rng.choice([["t"], ["t"], ["t0", "t2"]])

    def _write_history(self, indexed: list[str]) -> None:
        rng = self._rng
        first = self.size if self.size >= MEDIUM else rng.choice([0, self.size // 2, self.size])
        self._insert(first)

        keys = [self._index_key(column) for column in self.columns if column.indexed]
        rng.shuffle(keys)
        where = f" WHERE {self.index_predicate}" if self.index_predicate else ""
        self.statements.append("SET maintenance_work_mem = '1MB'")
        for name in indexed:
            storage = f" WITH ({self._device_bits()})" if rng.random() < 0.4 else ""
            self.statements.append(f"CREATE INDEX {name}_cl ON {name} USING opencl ({', '.join(keys)}){storage}{where}")

        batches = rng.randint(1, 3)
        for _ in range(batches):
            self._insert((self.size - first) // batches)
            if self.size < MEDIUM:
                self.statements.append(rng.choice(["VACUUM t", "VACUUM t", COMPACT]))

        for step in rng.choice(["v", "v", "", "i", "vi", "c", "vc", "vci", "cv", "cvi", "cvic"]):
            if step == "v":
                self.statements.append("VACUUM t")
            elif step == "i":
                self._insert(min(self.size, 2000) // 4)
            else:
                self._change()
        if rng.random() < 0.7:
            self.statements.append("ANALYZE t")
        if not self.partitioned and rng.random() < 0.2:
            change = rng.choice([f"SET ({self._device_bits()})"] * 3 + ["RESET (device_bits)"])
            self.statements += ["SELECT cl_prewarm('t_cl')", f"ALTER INDEX t_cl {change}"]

    def _device_bits(self) -> str:
        return f"device_bits = {self._rng.choice(DEVICE_BITS)}"

    def _index_key(self, column: Column) -> str:
        return f"{column.key} opencl_ops ({self._device_bits()})" if self._rng.random() < 0.15 else column.key

    def _insert(self, count: int) -> None:
        if count == 0:
            return
        rng = self._rng
        arrays = ",\n  ".join(
            f"{quote(array_text(c.draw(rng) for _ in range(count)))}::{c.stored_as}[]" for c in self.data_columns
        )
        # Sorted input gives segments ranges of their own, which lets queries skip them.
        order = rng.choice(["", "", " ORDER BY 1"])
        self.statements.append(
            f"INSERT INTO t SELECT {self._inserted} + row_number() OVER (), *\n"
            f"FROM (SELECT * FROM unnest({arrays}){order}) AS source"
        )
        self._inserted += count

    def _change(self) -> None:
        """Deletes, updates, makes HOT chains and rolls back, all over the table or in one half."""
        rng = self._rng
        region = rng.choice(["true", f"id > {self.size // 2}"])

        def some() -> str:
            return f"WHERE {region} AND id % {rng.randint(2, 11)} = {rng.randint(0, 1)}"

        def update() -> str:
            column = rng.choice(self.data_columns)
            column.max_frequency = max(column.max_frequency, 0.2)
            value = f"{quote(column.draw(rng))}::{column.stored_as}"
            return f"UPDATE t SET {column.name} = {value} {some()}"

        changes = [
            f"DELETE FROM t {some()}",
            update(),
            f"UPDATE t SET spare = id {some()}",
            f"BEGIN; {update()}; DELETE FROM t {some()}; ROLLBACK",
        ]
        self.statements += rng.sample(changes, rng.randint(1, len(changes)))
