"""Runs generated queries in two sessions, one with the device and one without, and compares."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from random import Random

import psycopg

from tests.generator.checks.comparison import CaseError, compare, failure_type
from tests.generator.checks.errors import Error
from tests.generator.checks.execution import analyzed_plan, transcript
from tests.generator.coverage import Coverage
from tests.generator.data.dimensions import random_dimensions
from tests.generator.data.kinds import PRELUDE, TIME_ZONES
from tests.generator.data.routines import ROUTINES
from tests.generator.data.tables import Table
from tests.generator.queries import random_query
from tests.generator.shapes.joins import JOIN_NODES
from tests.generator.sql.query import Query
from tests.support.plans import AGGREGATE, SCAN, Plan
from tests.support.pushdown import is_narrowed, operator_names
from tests.support.session import Session

QUERIES_FOR_SMALL_TABLE = 80
QUERIES_FOR_LARGE_TABLE = 30
QUERIES_FOR_MANY_GROUPS = 55
LARGE_TABLE_EVERY = 100
LARGE_DIMENSIONS_EVERY = 50
MANY_GROUPS_EVERY = 10
COMMON_SETTINGS = "SET plan_cache_mode = force_generic_plan; SET jit = off; SET lc_monetary = 'C'"
DEVICE_SETTINGS = f"{COMMON_SETTINGS}; SET opencl.enabled = on; SET enable_seqscan = off"
PLAIN_SETTINGS = f"{COMMON_SETTINGS}; SET opencl.enabled = off; SET enable_seqscan = on"

# The nodes with which PostgreSQL reads, joins, groups and ranks rows itself.
HOST_NODES = ("Seq Scan", *JOIN_NODES, "Aggregate", "Group", "Unique", "SetOp", "WindowAgg")


def _is_wholly_on_device(plan: Plan) -> bool:
    ran = {node["Node Type"] for node in plan.nodes() if node.get("Actual Loops")}
    if any("First Rows" in operator_names(scan) for scan in plan.all(SCAN)):
        ran -= {"Unique", "WindowAgg"}
    return ran.isdisjoint(HOST_NODES) and not any("Filter" in scan for scan in plan.all(SCAN))


class Runner:
    """A table and its queries depend only on the seed, the table's number and the chosen `families`."""

    def __init__(self, device: Session, plain: Session, seed: int, families: Sequence[str] = ()) -> None:
        self.device = device
        self.plain = plain
        self.seed = seed
        self.families = families
        self.coverage = Coverage(families)
        self._tables = 0
        self._launches = 0
        self._schema = f"opencl_generator_{device.pid}"
        home = "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = %s"
        homes = [name for (name,) in device.rows(home, ("opencl_ext",))]
        self._search_path = ", ".join([self._schema, *homes])
        device.run(DEVICE_SETTINGS)
        self._context = device.value("SELECT current_setting('opencl.context', true)") or "backend"
        plain.run(PLAIN_SETTINGS)

    def run(self, queries: int) -> None:
        while self.coverage.cases < queries:
            self._run_next_table()

    def conclude(self) -> list[str]:
        """Runs more tables until the coverage is conclusive, and returns what used the device too seldom."""
        while not self.coverage.is_conclusive():
            self._run_next_table()
        return self.coverage.shortfalls()

    def _run_next_table(self) -> None:
        self.run_table(self._tables)
        self._tables += 1

    def run_table(self, number: int) -> None:
        rng = Random(f"{self.seed}/{number}")
        large = number % LARGE_TABLE_EVERY == 10
        table = Table(
            rng,
            large,
            has_large_dimensions=number % LARGE_DIMENSIONS_EVERY == 25,
            has_many_groups=number % MANY_GROUPS_EVERY == 3,
        )
        dimensions = random_dimensions(rng, table)
        local = f"SET search_path = {self._search_path}; SET timezone = '{table.time_zone}'"
        script = [f"CREATE SCHEMA {self._schema}", f"GRANT USAGE ON SCHEMA {self._schema} TO PUBLIC", local]
        script += [*PRELUDE, *ROUTINES]
        try:
            self.device.run_each(*script)
            self.plain.run(local)
            for statement in [*table.statements, *(step for dimension in dimensions for step in dimension.statements)]:
                script.append(statement)
                with self._replayable(number, script, []):
                    self.device.run(statement)
            self.device.take_notices("NOTICE")
            self._launches = self.device.launches()
            queries = QUERIES_FOR_MANY_GROUPS if table.has_many_groups else QUERIES_FOR_SMALL_TABLE
            for _ in range(QUERIES_FOR_LARGE_TABLE if large or table.has_large_dimensions else queries):
                if rng.random() < 0.05:
                    script.append(f"SET timezone = '{rng.choice([table.time_zone, rng.choice(TIME_ZONES)])}'")
                    self.device.run(script[-1])
                    self.plain.run(script[-1])
                query = random_query(rng, table, dimensions, self.families)
                with self._replayable(number, script, transcript(query)):
                    self._run_case(number, query)
        finally:
            # A crash in the other session ends this one too, and is the failure to report.
            if not (self.device.connection.closed or self.plain.connection.closed):
                self.device.rollback()
                self.device.run(f"DROP SCHEMA IF EXISTS {self._schema} CASCADE")

    def _run_case(self, number: int, query: Query) -> None:
        got = compare(self.device, self.plain, query)
        launched_before, self._launches = self._launches, self.device.launches()
        if isinstance(got, Error):
            outcomes = ["raised"]
        else:
            outcomes = self._outcomes(query) if self._launches > launched_before else []
        self.coverage.add(number, [query.shape, *(f"{query.shape}: {name}" for name in query.features)], outcomes)

    def _outcomes(self, query: Query) -> list[str]:
        """Returns the outcomes under which a query that launched a kernel is counted."""
        if query.on_device is None:
            return ["on device"]
        plan = analyzed_plan(self.device, query)
        self._launches = self.device.launches()
        if plan.fallbacks():
            return ["fell back"]
        if not query.on_device(plan):
            return []
        shown = {
            "wholly": _is_wholly_on_device(plan),
            "no recheck": plan.decided_on_device(),
            "refined": any(scan.get("Rows Refined") for scan in plan.all(SCAN)),
            "sorted": any("Sorted By" in node for node in plan.nodes()),
            "index only": any(scan.get("Rows Read from Index") for scan in plan.all(SCAN)),
            "streamed": any(scan.get("Bytes Streamed") for scan in plan.all(SCAN)),
            "narrowed": any(is_narrowed(node) for node in plan.all(AGGREGATE)),
            # A second pass may only follow an overflow, but a third is for another partition of the keys.
            "in passes": any(node.get("Passes", 0) > 2 for node in plan.all(AGGREGATE)),
            "spilled": any("Groups Kept" in node for node in plan.all(AGGREGATE)),
        }
        return ["on device", *(outcome for outcome, seen in shown.items() if seen)]

    @contextmanager
    def _replayable(self, number: int, script: list[str], case: list[str]) -> Iterator[None]:
        """Adds instructions for replaying a failure to its message."""
        try:
            yield
        except (CaseError, psycopg.Error) as error:
            statements = [
                f"SET opencl.context = {self._context}",
                DEVICE_SETTINGS,
                *script,
                *case,
                PLAIN_SETTINGS,
                *case,
            ]
            with tempfile.NamedTemporaryFile(
                "w", encoding="utf-8", prefix="opencl-case-", suffix=".sql", delete=False
            ) as file:
                file.writelines(f"{statement};\n" for statement in statements)
            first_lines = (step.partition("\n")[0] for step in script if step not in PRELUDE + ROUTINES)
            outline = "\n".join(f"  {line:.300}" for line in first_lines)
            options = f"--seed {self.seed} --table {number} --context {self._context}"
            options += "".join(f" --family '{family}'" for family in self.families)
            raise failure_type(error)(
                f"{error}\n\nafter\n{outline}\nin\n  {'; '.join(case):.4000}\n\n"
                f"Replay with: python -m tests.generator {options}\n"
                f"or with: psql -f {file.name}"
            ) from None
