"""A slow compiler holds up only those who insist on the device, and its build is finished once."""

import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.gates import Gates
from tests.support.oracle import assert_same, check_answer, check_device, expected
from tests.support.plans import analyze
from tests.support.platforms import use_pocl_alone
from tests.support.processes import wait_until
from tests.support.session import Session
from tests.support.tables import ITEM_TOTALS, create_items
from tests.support.workers import MODES

Gated = tuple[Cluster, Gates]


@pytest.fixture(scope="module")
def gated(cache: Path) -> Iterator[Gated]:
    with Cluster(cache, {"opencl.worker_timeout": "2s", "max_parallel_workers_per_gather": 0}) as cluster:
        # On a busy host, a GPU's driver can take longer than that timeout just to start.
        use_pocl_alone(cluster)
        gates = Gates(cluster)
        # The driver's own cache stays the shared one, which makes each build short.
        cluster.environment["POCL_CACHE_DIR"] = str(cache / "pocl")
        cluster.create()
        with cluster.connect() as session:
            create_items(session)
        yield cluster, gates
        assert cluster.new_trouble() == []


@pytest.fixture
def unbuilt(gated: Gated, request: pytest.FixtureRequest) -> Path:
    """Restarts the cluster with an empty cache of programs, whose folder it gives."""
    cluster = gated[0]
    folder = cluster.folder / request.node.name
    cluster.settings["opencl.cache_directory"] = folder
    cluster.restart()
    return folder / "programs"


def connect_as_usual(cluster: Cluster) -> Session:
    """A session that does not insist on the device, though its planner prefers it."""
    session = cluster.connect()
    session.run("SET enable_seqscan = on; SET cpu_tuple_cost = 1000; SET cpu_operator_cost = 1000")
    return session


@pytest.mark.usefixtures("unbuilt")
@pytest.mark.parametrize("context", MODES)
def test_postgresql_answers_until_the_build_is_done(gated: Gated, context: str) -> None:
    cluster, gates = gated
    with connect_as_usual(cluster) as session:
        session.set("opencl.context", context)
        with gates.closed("build") as is_held:
            check_answer(session, ITEM_TOTALS)
            wait_until(is_held, "the build")
            [reason] = analyze(session, ITEM_TOTALS).fallbacks()
            assert "built" in reason
        wait_until(lambda: not analyze(session, ITEM_TOTALS).fallbacks(), "the build to end", 120)
        check_device(session, ITEM_TOTALS)


@pytest.mark.usefixtures("unbuilt")
@pytest.mark.parametrize("setting", ["enable_seqscan", "opencl.fallback"])
def test_one_who_insists_waits_past_the_worker_timeout(gated: Gated, setting: str) -> None:
    cluster, gates = gated
    with connect_as_usual(cluster) as session:
        session.set(setting, "off")
        with gates.holding("build", session, ITEM_TOTALS) as query:
            time.sleep(2.5)
            assert not query.done()
        assert session.launches() > 0
        assert_same(query.result(), expected(session, ITEM_TOTALS))
        assert not session.notices


@pytest.mark.usefixtures("unbuilt")
@pytest.mark.parametrize("context", MODES)
def test_a_build_that_never_ends_is_given_up(gated: Gated, context: str) -> None:
    cluster, gates = gated
    with cluster.connect() as session, gates.closed("build"):
        session.run(f"SET opencl.context = {context}; SET opencl.build_timeout = 300")
        check_answer(session, ITEM_TOTALS)
        [warning] = session.take_notices("WARNING")
        assert "did not build its kernels within 300 ms" in warning.message + warning.detail


def test_a_build_outlasts_the_connection_that_began_it(gated: Gated, unbuilt: Path) -> None:
    cluster, gates = gated
    with gates.closed("build") as is_held, connect_as_usual(cluster) as session:
        check_answer(session, ITEM_TOTALS)
        wait_until(is_held, "the build")
    with cluster.connect() as session:
        wait_until(lambda: any(unbuilt.glob("*")), "the program to be stored", 120)
        check_device(session, ITEM_TOTALS)
        assert session.value("SELECT from_disk FROM cl_programs()")
