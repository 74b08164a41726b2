"""What tells the owner of an index of format 1 that REINDEX would help."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import sample
from tests.support.cluster import Cluster, NewCluster
from tests.support.oracle import check_aggregate, check_answer
from tests.support.plans import analyze
from tests.support.session import Session
from tests.support.tables import create_items, index_info

ADVICE = '; REINDEX would store the strings that "sample_cl" keeps as hashes in format 1'
ADVISED = "SELECT column_name FROM cl_index_info('sample_cl') WHERE reindex_advised"
DECLINED = "SELECT * FROM sample WHERE random() < 2"


@pytest.fixture
def old(new_cluster: NewCluster) -> Iterator[Session]:
    """A session beside the stored index of format 1, whose column `name` has some long strings."""
    cluster = new_cluster({"opencl.explain_declined": "on"})
    cluster.create(checksums=False)
    sample.restore(cluster, 1)
    with cluster.connect() as session:
        yield session


def is_advised_when_declined(session: Session) -> bool:
    session.notices.clear()
    session.run(DECLINED)
    [notice] = session.take_notices("NOTICE")
    return notice.message.endswith(ADVICE)


def test_the_advice_lasts_until_reindex(old: Session) -> None:
    assert (index_info(old, "format_version", "sample_cl"), old.rows(ADVISED)) == (1, [("name",)])
    assert is_advised_when_declined(old)
    old.run("INSERT INTO sample (id, name) SELECT g, repeat('x', 300) || g % 3 FROM generate_series(1, 101000) g")
    groups = "SELECT name, count(*) FROM sample GROUP BY name"
    check_answer(old, groups)
    [reason] = analyze(old, groups).fallbacks()
    assert reason.endswith(ADVICE)

    # Format 2 hashes a string of this length too, and another REINDEX would not help.
    old.run("INSERT INTO sample (name) VALUES (repeat('x', 9000)); REINDEX INDEX sample_cl")
    assert (index_info(old, "format_version", "sample_cl"), old.rows(ADVISED)) == (2, [])
    assert old.value("SELECT column_name FROM cl_index_info('sample_cl') WHERE encoding ~ 'hash'") == "name"
    assert not is_advised_when_declined(old)
    check_aggregate(old, groups)


def test_there_is_no_advice_without_hashes(old: Session) -> None:
    old.run_each("DELETE FROM sample WHERE length(name) > 100", "VACUUM sample", "SELECT cl_compact('sample_cl')")
    assert (index_info(old, "format_version", "sample_cl"), old.rows(ADVISED)) == (1, [])
    assert not is_advised_when_declined(old)


def test_the_advice_tells_nothing_of_hidden_rows(old: Session) -> None:
    old.run("""
        CREATE ROLE reader; GRANT SELECT ON sample TO reader;
        ALTER TABLE sample ENABLE ROW LEVEL SECURITY;
        CREATE POLICY short ON sample USING (random() < 2 - length(name) / 100);
        SET ROLE reader""")
    assert not is_advised_when_declined(old)


def test_a_database_that_has_not_been_updated(server: Cluster) -> None:
    script = Path(__file__).parents[1] / "sql" / "released" / "opencl_ext--0.1.0.sql"
    with server.connect() as session:
        session.run_each("DROP DATABASE IF EXISTS outdated", "CREATE DATABASE outdated")
    with server.connect("outdated") as session:
        session.run(script.read_text().replace("MODULE_PATHNAME", "opencl_ext"))
        create_items(session)
        first, *_ = session.records("SELECT * FROM cl_index_info('items_cl')")
        assert (first["column_name"], list(first)[-1]) == ("id", "format_version")
        check_aggregate(session, "SELECT k, count(*) FROM items GROUP BY k")
