"""A data set's table in PostgreSQL, which is kept between runs with its indexes."""

import time
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from bench.dataset import Columns, Dataset, Partitioned, WithTypes, column_names
from bench.errors import BenchError
from bench.libpq import literal
from bench.options import Options
from bench.parallel import in_parallel
from bench.sessions import SCHEMA, connect_plain

# Left to itself, a session reports its changes to the statistics some time later.
_FLUSH_STATISTICS = "SELECT pg_stat_force_next_flush()"
# Each process of a build gets enough memory for a full segment of 25 columns. The workers are few, because each one
# leaves a last segment that is not full.
_MOST_INDEX_WORKERS, _SEGMENT_MEGABYTES = 8, 800
_MOST_NAMED_COLUMNS = 16


def _tree(relation: str) -> str:
    """Selects a table or an index, and its partitions if it has any."""
    return f"(SELECT '{relation}'::regclass UNION SELECT relid FROM pg_partition_tree('{relation}'))"


def _is_leaf_of(relation: str) -> str:
    """Returns a condition on pg_class that selects the leaves of a table or an index."""
    return f"oid IN {_tree(relation)} AND relkind IN ('r', 'i')"


class Table:
    """Each method opens its own connection, so that several can run at once.

    The leaves are the tables that hold the rows: the partitions, or else the table itself.
    """

    def __init__(self, dataset: Dataset, options: Options) -> None:
        self._dataset = dataset
        self._options = options
        self.name = f"{SCHEMA}.{dataset.table}"
        self.indexed_columns: Columns = ()
        self._key_name = f"{dataset.table}_pkey"
        suffixes = dataset.partitions if isinstance(dataset, Partitioned) else ()
        self._leaves = [f"{self.name}_{suffix}" for suffix in suffixes] or [self.name]

    def is_current(self) -> bool:
        """Whether it holds this data set, and nothing has been written to it since, not even in a rollback."""
        comment = self._value(f"SELECT obj_description(to_regclass('{self.name}'), 'pg_class')")
        return comment is not None and comment == self._stamp()

    def is_logged(self) -> bool:
        return self._value(f"SELECT relpersistence FROM pg_class WHERE oid = '{self._leaves[0]}'::regclass") == "p"

    def load(self, connections: int, is_logged: bool) -> None:
        self._value("; ".join(self._definition(is_logged)))
        in_parallel(self._fill_part, connections)

    def vacuum(self) -> None:
        """Finishes a load. VACUUM has only one process, so a parallel scan sets the hint bits first."""
        self._value(f"SET max_parallel_workers = 1024; SELECT count(*) FROM {self.name}")
        if self._dataset.key is not None:
            self._value(f"ALTER TABLE {self.name} ADD PRIMARY KEY ({self._dataset.key})")
        self._value(f"VACUUM (ANALYZE) {self.name}")
        # VACUUM passes over a page that another process has pinned, as the background writer may.
        self._value(f"VACUUM {self.name}")
        marked = f"SELECT sum(relallvisible)::float8 / sum(relpages) FROM pg_class WHERE {_is_leaf_of(self.name)}"
        if float(self._value(marked) or 0) < 0.999:
            raise BenchError(f"VACUUM could not mark {self.name} all-visible; is an old transaction open?")
        self._value(f"COMMENT ON TABLE {self.name} IS {literal(self._stamp())}")

    def reset(self) -> None:
        """Drops a B-tree that an earlier run may have left, and sets the parallel workers for this run's cores."""
        self._value(f"DROP INDEX IF EXISTS {self.index_name('btree')}")
        if self._dataset.key is None:
            for leaf in self._leaves:
                self._value(f"ALTER TABLE {leaf} SET (parallel_workers = {self._options.cores})")

    def prewarm(self) -> bool:
        """Reads the heap into shared buffers, which no large scan does, if the database has pg_prewarm."""
        schema = self._value("SELECT extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_prewarm'")
        if schema is None:
            return False
        if self.heap_bytes() == 0:
            raise BenchError(f"{self.name} is empty")
        for leaf in self._leaves:
            self._prewarm_leaf(leaf, schema)
        return True

    def _prewarm_leaf(self, leaf: str, schema: str) -> None:
        blocks = self._bytes(leaf) // int(self._value("SHOW block_size") or 0)

        def read(part: int, parts: int) -> None:
            first, last = blocks * part // parts, blocks * (part + 1) // parts - 1
            self._value(f"SELECT {schema}.pg_prewarm('{leaf}', 'buffer', 'main', {first}, {last})")

        if blocks > 0:
            in_parallel(read, min(self._options.cores, 1 + blocks // 50_000))

    def modify(self, sql: str) -> None:
        """Runs a statement after which a later run must load the table again. Only the chosen index is kept."""
        with closing(connect_plain(self._options)) as connection:
            if self._dataset.key is None:
                connection.execute(f"ALTER TABLE {self.name} DROP CONSTRAINT IF EXISTS {self._key_name}")
            hidden = f"SELECT indexrelid::regclass FROM pg_index WHERE indrelid = '{self.name}'::regclass"
            for (index,) in connection.execute(f"{hidden} AND NOT indisvalid"):
                connection.execute(f"DROP INDEX {index}")
            connection.execute(f"COMMENT ON TABLE {self.name} IS NULL; {sql}")

    def index_name(self, method: str, columns: Columns | None = None) -> str:
        """There is one B-tree at most, and an opencl index for each list of columns, by default the chosen one."""
        if method != "opencl":
            return f"{self.name}_{method}"
        return f"{self.name}_{method}_{zlib.crc32(' '.join(columns or self.indexed_columns).encode()):08x}"

    def describe(self, columns: Columns) -> str:
        if columns == column_names(self._dataset.columns):
            return f"all columns of {self._dataset.table}"
        is_long = len(columns) > _MOST_NAMED_COLUMNS
        return f"{len(columns)} columns and expressions of {self._dataset.table}" if is_long else ", ".join(columns)

    def leaf_indexes(self) -> list[str]:
        """The chosen opencl index of each leaf."""
        with closing(connect_plain(self._options)) as connection:
            query = f"SELECT oid::regclass FROM pg_class WHERE {_is_leaf_of(self.index_name('opencl'))} ORDER BY 1"
            return [index or "" for (index,) in connection.execute(query)]

    def has_index(self, columns: Columns) -> bool:
        return self._value(f"SELECT to_regclass('{self.index_name('opencl', columns)}')") is not None

    def create_index(self, method: str, columns: Columns, all_cores: bool = False) -> float:
        """Builds the index anew, and returns the seconds that this took."""
        name = self.index_name(method, columns)
        self._value(f"DROP INDEX IF EXISTS {name}")
        workers = min(self._options.cores, _MOST_INDEX_WORKERS) // len(self._leaves)

        def build(table: str, index: str = "") -> float:
            with closing(connect_plain(self._options)) as connection:
                if all_cores:
                    connection.execute(f"""
                        SET max_parallel_maintenance_workers = {workers};
                        SET maintenance_work_mem = '{(workers + 1) * _SEGMENT_MEGABYTES}MB'""")
                return connection.timed(f"CREATE INDEX {index} ON {table} USING {method} ({', '.join(columns)})")[0]

        seconds = 0.0
        if isinstance(self._dataset, Partitioned):
            # PostgreSQL would index one partition after another, but it adopts the indexes that they already have.
            started = time.perf_counter()
            with ThreadPoolExecutor(self._options.cores) as pool:
                list(pool.map(build, self._leaves))
            seconds = time.perf_counter() - started
        return seconds + build(self.name, name.removeprefix(f"{SCHEMA}."))

    def has_key(self) -> bool:
        return self._value(f"SELECT 1 FROM pg_index WHERE {self._is_key}") is not None

    def build_key(self, key: str) -> None:
        """Builds a primary key's index. Unlike ALTER TABLE, this lets other indexes be built meanwhile."""
        self._value(f"DROP INDEX IF EXISTS {SCHEMA}.{self._key_name}")
        self._value(f"{self._all_cores}; CREATE UNIQUE INDEX {self._key_name} ON {self.name} ({key})")

    def attach_key(self) -> None:
        self._value(f"ALTER TABLE {self.name} ADD PRIMARY KEY USING INDEX {self._key_name}")

    def show_key(self, shown: bool) -> None:
        """Hides a large table's primary key from the planner in the cases that did not ask for it."""
        differs = f"{self._is_key} AND indisvalid <> {shown}"
        if self._dataset.key is None and self._value(f"SELECT 1 FROM pg_index WHERE {differs}"):
            self._value(f"UPDATE pg_index SET indisvalid = {shown} WHERE {differs}")

    def drop_index(self, method: str) -> None:
        self._value(f"DROP INDEX IF EXISTS {self.index_name(method)}")

    def choose_index(self, columns: Columns) -> None:
        """Hides the other cases' opencl indexes from the planner, so that they cannot affect this case."""
        self.indexed_columns = columns
        chosen = f"(indexrelid IN {_tree(self.index_name('opencl'))})"
        self._value(f"""
            UPDATE pg_index SET indisvalid = {chosen}
            WHERE indrelid IN {_tree(self.name)} AND NOT indisprimary AND indisvalid <> {chosen}""")

    def heap_bytes(self) -> int:
        return self._bytes(self.name)

    def index_bytes(self, method: str, columns: Columns | None = None) -> int:
        return self._bytes(self.index_name(method, columns))

    @property
    def _is_key(self) -> str:
        return f"indrelid = '{self.name}'::regclass AND indisprimary"

    @property
    def _all_cores(self) -> str:
        return f"SET max_parallel_maintenance_workers = {self._options.cores}"

    def _value(self, sql: str) -> str | None:
        with closing(connect_plain(self._options)) as connection:
            return connection.value(sql)

    def _bytes(self, relation: str) -> int:
        return int(self._value(f"SELECT sum(pg_relation_size(oid)) FROM pg_class WHERE {_is_leaf_of(relation)}") or 0)

    def _definition(self, is_logged: bool) -> Iterator[str]:
        """The statements that replace the table with an empty one."""
        dataset = self._dataset
        create, storage = f"CREATE {'' if is_logged else 'UNLOGGED'} TABLE", "WITH (autovacuum_enabled = off)"
        yield f"DROP TABLE IF EXISTS {self.name}"
        if isinstance(dataset, WithTypes):
            for name, definition in dataset.postgres_types.items():
                yield f"DROP TYPE IF EXISTS {SCHEMA}.{name}; CREATE TYPE {SCHEMA}.{name} AS {definition}"
        if isinstance(dataset, Partitioned):
            yield f"CREATE TABLE {self.name} ({dataset.columns}) PARTITION BY RANGE ({dataset.partition_key})"
            for leaf, (lower, upper) in zip(self._leaves, dataset.partitions.values(), strict=True):
                yield f"{create} {leaf} PARTITION OF {self.name} FOR VALUES FROM ('{lower}') TO ('{upper}') {storage}"
        else:
            yield f"{create} {self.name} ({dataset.columns}) {storage}"

    def _fill_part(self, part: int, parts: int) -> None:
        with closing(connect_plain(self._options)) as connection:
            self._dataset.fill_postgres(connection, part, parts)
            connection.execute(_FLUSH_STATISTICS)

    def _stamp(self) -> str:
        changes = self._value(
            f"SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_all_tables WHERE relid IN {_tree(self.name)}"
        )
        return f"{self._dataset.identity}: {changes} rows written, {self.heap_bytes()} bytes"
