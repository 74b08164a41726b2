"""A command that the driver accepts and that fails later is noticed, and nothing of it is kept."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.gates import Gates
from tests.support.hashes import create_hashes
from tests.support.oracle import assert_same, check_answer, check_device
from tests.support.pauses import held
from tests.support.plans import analyze
from tests.support.processes import wait_until
from tests.support.sales import BUFFERED, add_undecided_sales, create_sales
from tests.support.session import Session
from tests.support.tables import check_items, create_items
from tests.support.workers import MODES

TOTALS = "SELECT count(*), sum(a), max(b) FROM hashes WHERE a > b"

Gated = tuple[Cluster, Gates]


@pytest.fixture(scope="module")
def gated(cache: Path) -> Iterator[Gated]:
    with Cluster(cache) as cluster:
        gates = Gates(cluster)
        cluster.create()
        with cluster.connect() as session:
            create_items(session)
            create_hashes(session, "hashes", 50_000, "ab")
            create_sales(session)
            add_undecided_sales(session)
        yield cluster, gates
        assert cluster.new_trouble() == []


def choose_device(session: Session, command: str) -> None:
    """On a GPU the worker clears these queries' buffers by other means than a fill."""
    if command == "fill":
        session.set("opencl.device", "cpu")


@pytest.mark.parametrize("context", MODES)
@pytest.mark.parametrize("command", ["upload", "request", "fill", "scan", "read"])
def test_a_failed_command_costs_a_warning_and_no_answer(gated: Gated, command: str, context: str) -> None:
    cluster, gates = gated
    with cluster.connect() as session:
        session.set("opencl.context", context)
        choose_device(session, command)
        session.run("REINDEX TABLE hashes")
        check_items(session)
        with gates.failing(command):
            check_answer(session, TOTALS)
        [warning] = session.take_notices("WARNING")
        assert "CL_OUT_OF_RESOURCES" in warning.message + warning.detail

        wait_until(lambda: not analyze(session, TOTALS).fallbacks(), "the back-off to end")
        check_device(session, TOTALS)


@pytest.mark.parametrize("context", MODES)
@pytest.mark.parametrize("command", ["request", "fill", "scan", "read"])
def test_a_command_that_fails_once_the_groups_are_in_a_buffer(gated: Gated, command: str, context: str) -> None:
    cluster, gates = gated
    with cluster.connect() as session:
        session.set("opencl.context", context)
        choose_device(session, command)
        for sql in BUFFERED.values():
            want = check_device(session, sql)
            with held(cluster, session, sql, "groups") as query, gates.failing(command):
                assert_same(query.finish(), want)
            [warning] = session.take_notices("WARNING")
            assert "CL_OUT_OF_RESOURCES" in warning.message + warning.detail
            session.run("SELECT cl_release_context()")
        check_device(session, sql)
