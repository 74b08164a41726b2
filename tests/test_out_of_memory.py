"""A backend that runs out of memory at any point raises 53200, and is none the worse for it."""

from collections.abc import Callable, Iterator

import psycopg
import pytest

from tests.support.cluster import Cluster, NewCluster
from tests.support.memory_limits import LARGE_LISTS, create_wide, room_to_grow
from tests.support.oracle import assert_same, check_answer, check_device, expected, on_device
from tests.support.plans import analyze
from tests.support.processes import wait_until
from tests.support.session import Answer, Report, Session

ROWS = 60_000
# Under this collation the backend must compare the words.
VALUES = 'g AS id, g % 1000 AS k, md5(g::text) COLLATE "en-x-icu" AS word, (g * 0.25)::numeric(12, 2) AS amount'
INDEX = "USING opencl (id, k, word, amount)"
OURS = "in opencl_ext."

# Each has the query for PostgreSQL beside it, if that is another.
QUERIES = {
    "groups": ("SELECT id, count(*), sum(amount) FROM items GROUP BY id", None),
    "string groups": ("SELECT max(word), sum(n) FROM (SELECT word, count(*) n FROM items GROUP BY word) g", None),
    "distinct count": ("SELECT k, count(DISTINCT word), min(word) FROM items GROUP BY k", None),
    "scan": ("SELECT id FROM items WHERE word ~ '[abc]{5}'", None),
    "top-N": ("SELECT word FROM items ORDER BY word LIMIT 5", None),
    "join": ("SELECT label, sum(amount) FROM items JOIN labels USING (id) GROUP BY label", None),
    "cl_select": ("SELECT * FROM cl_select(NULL::items, 'word', '<', '01')", "SELECT * FROM items WHERE word < '01'"),
    "cl_filter": (
        f"SELECT cardinality(cl_filter(array_fill(7, ARRAY[{ROWS}]), '>', 5))",
        f"SELECT {ROWS}",
    ),
}


@pytest.fixture(scope="module")
def tables(shared_server: Cluster) -> Iterator[None]:
    with shared_server.connect() as session:
        session.run_each(
            f"""CREATE SCHEMA starved; SET search_path = starved, public;
            CREATE UNLOGGED TABLE items AS SELECT {VALUES} FROM generate_series(1, {ROWS}) g;
            CREATE INDEX items_cl ON items {INDEX};
            CREATE TABLE labels AS SELECT g * 3 AS id, 'label ' || g % 9 AS label FROM generate_series(1, 9000) g;
            ALTER TABLE labels ADD PRIMARY KEY (id)""",
            "VACUUM ANALYZE items, labels",
        )
        yield
        session.run("DROP SCHEMA starved CASCADE")


def attempt(session: Session, kilobytes: int, sql: str) -> Answer | Report:
    """The statement's answer, or its error, when the backend has only so much room."""
    with room_to_grow(session.pid, kilobytes):
        try:
            return session.answer(sql)
        except psycopg.Error as error:
            if session.connection.closed:
                raise
            return Report.of(error.diag)


def sweep(trial: Callable[[int], Answer | Report]) -> None:
    """Gives `trial` more and more kilobytes until it succeeds. On the way, one of Rust's allocations must fail."""
    failures = []
    for step in range(40):
        outcome = trial(int(256 * 1.5**step) - 256)
        if isinstance(outcome, Answer):
            break
        assert outcome.sqlstate == "53200", outcome
        failures.append(outcome.detail)
    assert isinstance(outcome, Answer), outcome
    assert any(detail.endswith(OURS) for detail in failures), failures


@pytest.fixture
def connect(server: Cluster, tables: None) -> Iterator[Callable[[], Session]]:
    """Makes backends that have reached the shared worker, which is not their child and so has no limit.

    Each trial needs a new backend, since an old one has free memory that it has not given back.
    """

    def make() -> Session:
        session = server.connect()
        session.run("SET search_path = scratch, starved, public; SET opencl.context = shared; SET work_mem = '64MB'")
        session.run("SELECT cl_filter(ARRAY[1, 2], '=', 1)")
        return session

    # The worker stays for as long as it has a client.
    with make():
        yield make


@pytest.mark.parametrize("name", QUERIES)
def test_a_query(connect: Callable[[], Session], name: str) -> None:
    sql, plain_sql = QUERIES[name]
    with connect() as session:
        want = expected(session, plain_sql or sql)

    def trial(kilobytes: int) -> Answer | Report:
        with connect() as session:
            session.set("opencl.fallback", "off")
            with on_device(session):
                outcome = attempt(session, kilobytes, sql)
                assert_same(outcome if isinstance(outcome, Answer) else session.answer(sql), want)
            return outcome

    sweep(trial)


CHANGES = {
    "build": ("DROP INDEX IF EXISTS changed_new", f"CREATE INDEX changed_new ON changed {INDEX}"),
    "insert": ("SELECT", "INSERT INTO changed SELECT * FROM items WHERE id <= 40000"),
    "vacuum": (
        "INSERT INTO changed SELECT * FROM items WHERE id <= 3000; DELETE FROM changed WHERE k < 500",
        "VACUUM changed",
    ),
    "check": ("SELECT", "SELECT cl_index_check('changed_cl')"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change(db: Session, connect: Callable[[], Session], name: str) -> None:
    prepare, sql = CHANGES[name]
    db.run("SET search_path = scratch, starved, public")
    db.run(f"CREATE TABLE changed AS SELECT * FROM items WHERE id <= 20000; CREATE INDEX changed_cl ON changed {INDEX}")

    def trial(kilobytes: int) -> Answer | Report:
        db.run(prepare)
        with connect() as session:
            # Before PostgreSQL 17, VACUUM asks for its whole array of dead rows at once.
            session.set("maintenance_work_mem", "1MB" if name == "vacuum" else "64MB")
            outcome = attempt(session, kilobytes, sql)
            session.run("SELECT cl_index_check(indexrelid) FROM pg_index WHERE indrelid = 'changed'::regclass")
            check_device(session, "SELECT count(*), sum(amount) FROM changed WHERE k > 7")
            return outcome

    sweep(trial)


def test_an_error_too_long_to_be_carried(db: Session, connect: Callable[[], Session]) -> None:
    """Memory runs out after the jump from PL/pgSQL, while its error callback is still on the stack."""
    db.run("""
        CREATE FUNCTION complain(int) RETURNS int LANGUAGE plpgsql STABLE AS $$
        DECLARE long text := repeat('x', 3000000); BEGIN RAISE '%', long; END $$""")
    details = []
    for megabytes in range(10, 60):
        with connect() as session:
            session.set("log_min_messages", "fatal")
            outcome = attempt(session, megabytes * 1024, "SELECT complain(id) FROM items WHERE id = 1")
        assert isinstance(outcome, Report)
        if outcome.sqlstate != "53200":
            break
        details.append(outcome.detail)
    assert (outcome.sqlstate, len(outcome.message)) == ("P0001", 3000000)
    assert any(detail.endswith(OURS) for detail in details), details


def test_a_shared_worker_that_runs_out_costs_only_a_warning(new_cluster: NewCluster) -> None:
    cluster = new_cluster({"opencl.context": "shared"})
    cluster.create()
    with cluster.connect() as session:
        create_wide(session)
        check_device(session, "SELECT count(*) FROM wide WHERE b < 5")
        with room_to_grow(session.context()["worker_pid"], 0):
            check_answer(session, LARGE_LISTS)
        assert len(session.take_notices("WARNING")) == 1
        wait_until(lambda: not analyze(session, LARGE_LISTS).fallbacks(), "a new worker")
