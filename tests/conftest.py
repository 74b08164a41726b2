"""One server and two long-lived sessions for most tests; private clusters for the rest."""

import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest

from tests.support.cluster import Cluster, NewCluster, kernel_cache
from tests.support.cold import create_facts
from tests.support.dashboards import create_partitioned_visits, create_visits
from tests.support.installation import UNDER_TEST
from tests.support.live import end_follower
from tests.support.session import Session
from tests.support.tables import create_trips
from tests.support.workers import MODES

# Each test of these modules runs once for each value of opencl.context.
IN_BOTH_MODES = {"test_generated", "test_held_readers", "test_stress", "test_visibility"}
# Many tests expect a worker of their own, beside those of the long-lived sessions.
AMPLE_CONTEXTS = {"opencl.max_contexts": 100}

LongLived = dict[tuple[str, str], Session]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if metafunc.definition.path.stem in IN_BOTH_MODES and "mode" in metafunc.fixturenames:
        metafunc.parametrize("mode", MODES)


def skip_without_icu() -> Generator[None, None, None]:
    """Skips a test that turns out to need ICU where PostgreSQL is built without, as conda-forge's 16 is."""
    try:
        return (yield)
    except psycopg.Error as error:
        if re.search(r'ICU is not supported|-x-icu" for encoding', str(error)) and not UNDER_TEST.has_icu:
            pytest.skip("this PostgreSQL has no ICU")
        raise


pytest_runtest_setup = pytest_runtest_call = pytest.hookimpl(wrapper=True)(skip_without_icu)


@pytest.fixture
def mode() -> str:
    """The opencl.context of the shared server's sessions. A module may override it."""
    return "backend"


@pytest.fixture(scope="session")
def cache() -> Iterator[Path]:
    with kernel_cache() as folder:
        yield folder


@pytest.fixture(scope="session")
def shared_server(cache: Path) -> Iterator[Cluster]:
    with Cluster(cache, AMPLE_CONTEXTS) as cluster:
        cluster.create()
        with cluster.connect() as session:
            session.run("CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN")
            create_trips(session)
        yield cluster


@pytest.fixture(scope="session")
def long_lived(shared_server: Cluster) -> Iterator[LongLived]:
    """Sessions by name and mode, kept between tests because each new one must start a worker."""
    sessions: LongLived = {}
    yield sessions
    for session in sessions.values():
        session.close()


@pytest.fixture
def server(shared_server: Cluster, mode: str) -> Iterator[Cluster]:
    """The shared server, with an empty schema `scratch` first in the search path."""
    with shared_server.connect() as session:
        end_follower(session)
        session.run(f"""
            ALTER DATABASE postgres SET opencl.context = {mode};
            DROP SCHEMA IF EXISTS scratch CASCADE;
            CREATE SCHEMA scratch;
            GRANT ALL ON SCHEMA scratch TO PUBLIC""")
    yield shared_server
    assert shared_server.new_trouble() == []


def lend(server: Cluster, sessions: LongLived, key: tuple[str, str]) -> Iterator[Session]:
    if key not in sessions or sessions[key].connection.closed:
        sessions[key] = server.connect()
    session = sessions[key]
    session.notices.clear()
    yield session
    if not session.connection.closed:
        session.rollback()
        session.run("DISCARD ALL")
    warnings = session.take_notices("WARNING")
    if warnings:
        # A fault's back-off would fail the next test too.
        session.close()
    assert warnings == []


@pytest.fixture
def db(server: Cluster, long_lived: LongLived, mode: str) -> Iterator[Session]:
    """A superuser's session. A warning that the test does not take fails it."""
    yield from lend(server, long_lived, ("db", mode))


@pytest.fixture
def other(server: Cluster, long_lived: LongLived, mode: str) -> Iterator[Session]:
    """A second session like `db`."""
    yield from lend(server, long_lived, ("other", mode))


@pytest.fixture
def fresh(server: Cluster) -> Iterator[Session]:
    """A backend that has no worker yet, and has not loaded the library."""
    with server.connect() as session:
        yield session


@pytest.fixture(params=[create_visits, create_partitioned_visits])
def visits(db: Session, request: pytest.FixtureRequest) -> None:
    """Runs a test twice on the table of `support.dashboards`: as a plain table, and as a partitioned one."""
    request.param(db)


@pytest.fixture(scope="module")
def facts_server(cache: Path) -> Iterator[Cluster]:
    with Cluster(cache, {"max_parallel_workers_per_gather": 0}) as cluster:
        cluster.create()
        with cluster.connect() as session:
            create_facts(session)
        yield cluster
        assert cluster.new_trouble() == []


@pytest.fixture
def cold(facts_server: Cluster) -> Iterator[Cluster]:
    """A server that has just restarted, so its device is cold. Changes to its settings and environment are undone."""
    settings, environment = dict(facts_server.settings), dict(facts_server.environment)
    facts_server.restart()
    yield facts_server
    facts_server.settings, facts_server.environment = settings, environment


@pytest.fixture
def new_cluster(cache: Path) -> Iterator[NewCluster]:
    """Makes private clusters, not yet created, and checks their logs afterwards."""
    clusters = []
    with ExitStack() as stack:

        def make(settings: Mapping[str, object] | None = None) -> Cluster:
            clusters.append(stack.enter_context(Cluster(cache, settings)))
            return clusters[-1]

        yield make
        assert [line for cluster in clusters for line in cluster.new_trouble()] == []
