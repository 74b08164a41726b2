"""Makes the tables and indexes that the cases need, in parallel, before anything is timed."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass

from bench.dataset import Columns, Dataset
from bench.engines import DuckDB
from bench.options import Options
from bench.report import Report
from bench.table import Table


@dataclass(frozen=True)
class Need:
    """A data set that a case needs in PostgreSQL, perhaps with an opencl index, and perhaps in DuckDB too.

    `key` is a primary key for a large table. `weight` sets that table's share of the cores while tables are loaded. A
    table is unlogged, which makes it quicker to load, unless `is_logged` is set.
    """

    dataset: Callable[[float], Dataset]
    index: Columns | None = None
    with_duckdb: bool = True
    key: str | None = None
    weight: float = 1.0
    is_logged: bool = False


class Provisioner:
    def __init__(self, options: Options, report: Report, duckdb: DuckDB | None) -> None:
        self._options = options
        self._report = report
        self._duckdb = duckdb
        self.tables: dict[str, Table] = {}

    def provide(self, needs: Sequence[Need]) -> None:
        """Makes whatever is missing. One failure does not stop the rest, and is raised at the end.

        All loads end before any table is vacuumed, since an older transaction would keep its pages from being marked
        all-visible. VACUUM has one process and an index build at most nine, so DuckDB loads meanwhile.
        """
        datasets = {need: need.dataset(self._options.scale) for need in needs}
        indexes: dict[Dataset, set[Columns]] = defaultdict(set)
        for need, dataset in datasets.items():
            indexes[dataset] |= {need.index} if need.index and "opencl" in self._options.engines else set()
        keys = {dataset: need.key for need, dataset in datasets.items() if need.key is not None}
        logged = {dataset for need, dataset in datasets.items() if need.is_logged}
        shares = _shares({dataset: need.weight for need, dataset in datasets.items()}, self._options.cores)

        with ThreadPoolExecutor(1 + 4 * len(datasets)) as pool:
            loads = {
                dataset: pool.submit(self._load, dataset, shares[dataset], dataset in logged) for dataset in indexes
            }
            wait(loads.values())
            opened = {dataset: pool.submit(self._open, dataset, load) for dataset, load in loads.items()}
            steps: list[Future[None]] = [
                pool.submit(self._index, opened[dataset], columns)
                for dataset in indexes
                for columns in indexes[dataset]
            ]
            keyed = {dataset: pool.submit(self._build_key, opened[dataset], key) for dataset, key in keys.items()}
            wait(opened.values())
            for dataset in {dataset for need, dataset in datasets.items() if need.with_duckdb}:
                steps.append(pool.submit(self._load_duckdb, dataset, shares[dataset]))
        for table in opened.values():
            table.result()
        for dataset, built in keyed.items():
            if built.result():
                self.tables[dataset.table].attach_key()
        for step in steps:
            step.result()

    def _load(self, dataset: Dataset, connections: int, is_logged: bool) -> bool:
        """Loads the table unless it is current. Returns whether it was loaded."""
        table = Table(dataset, self._options)
        if dataset.table in self.tables or (table.is_current() and table.is_logged() >= is_logged):
            return False
        with self._stopwatch(f"loading {dataset.table} into PostgreSQL"):
            table.load(connections, is_logged)
        return True

    def _open(self, dataset: Dataset, load: Future[bool]) -> Table:
        if dataset.table in self.tables:
            return self.tables[dataset.table]
        is_current = not load.result()
        table = Table(dataset, self._options)
        table.reset()
        with self._stopwatch(f"{'reading' if is_current else 'vacuuming'} {dataset.table}"):
            if not table.prewarm():
                self._report.note(dataset.table, "not read into shared buffers: pg_prewarm is not available")
            if not is_current:
                table.vacuum()
        self.tables[dataset.table] = table
        return table

    def _index(self, opened: Future[Table], columns: Columns) -> None:
        table = opened.result()
        if not table.has_index(columns):
            seconds = table.create_index("opencl", columns, all_cores=True)
            self._report.figure(f"indexing {table.describe(columns)}", seconds, "s")

    def _build_key(self, opened: Future[Table], key: str) -> bool:
        """Builds the primary key's index unless it exists. Returns whether it was built."""
        table = opened.result()
        if table.has_key():
            return False
        with self._stopwatch(f"primary key on {key}"):
            table.build_key(key)
        return True

    def _load_duckdb(self, dataset: Dataset, connections: int) -> None:
        if self._duckdb is not None and not self._duckdb.has(dataset):
            with self._stopwatch(f"loading {dataset.table} into DuckDB"):
                self._duckdb.load(dataset, connections)

    @contextmanager
    def _stopwatch(self, label: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._report.figure(label, time.perf_counter() - started, "s")


def _shares(weights: dict[Dataset, float], cores: int) -> dict[Dataset, int]:
    """How many connections fill each table. A small table is filled in the order of its key."""
    total = max(2, sum(weight for dataset, weight in weights.items() if dataset.key is None))
    return {
        dataset: max(1, int(2 * cores * weight / total)) if dataset.key is None else 1
        for dataset, weight in weights.items()
    }
