"""One server and two long-lived sessions for most tests; private clusters for the rest."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.cluster import Cluster, NewCluster, kernel_cache
from tests.support.session import Session
from tests.support.tables import create_trips


@pytest.fixture(scope="session")
def cache() -> Iterator[Path]:
    with kernel_cache() as folder:
        yield folder


@pytest.fixture(scope="session")
def shared_server(cache: Path) -> Iterator[Cluster]:
    with Cluster(cache) as cluster:
        cluster.create()
        with cluster.connect() as session:
            session.run("CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN")
            create_trips(session)
        yield cluster


@pytest.fixture(scope="session")
def long_lived(shared_server: Cluster) -> Iterator[dict[str, Session]]:
    """Sessions by name, kept between tests because each new one must start a worker."""
    sessions = {}
    yield sessions
    for session in sessions.values():
        session.close()


@pytest.fixture
def server(shared_server: Cluster) -> Iterator[Cluster]:
    """The shared server, with an empty schema `scratch` first in the search path."""
    with shared_server.connect() as session:
        session.run("""
            DROP SCHEMA IF EXISTS scratch CASCADE;
            CREATE SCHEMA scratch;
            GRANT ALL ON SCHEMA scratch TO PUBLIC""")
    yield shared_server
    assert shared_server.new_trouble() == []


def lend(server: Cluster, sessions: dict[str, Session], name: str) -> Iterator[Session]:
    if name not in sessions or sessions[name].connection.closed:
        sessions[name] = server.connect()
    session = sessions[name]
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
def db(server: Cluster, long_lived: dict[str, Session]) -> Iterator[Session]:
    """A superuser's session. A warning that the test does not take fails it."""
    yield from lend(server, long_lived, "db")


@pytest.fixture
def other(server: Cluster, long_lived: dict[str, Session]) -> Iterator[Session]:
    """A second session like `db`."""
    yield from lend(server, long_lived, "other")


@pytest.fixture
def fresh(server: Cluster) -> Iterator[Session]:
    """A backend that has no worker yet, and has not loaded the library."""
    with server.connect() as session:
        yield session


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
