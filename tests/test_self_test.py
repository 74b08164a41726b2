"""cl_self_test passes on a sound device, notices an unsound one, and leaves nothing behind."""

import pytest
from psycopg.errors import ObjectNotInPrerequisiteState, RaiseException, ReadOnlySqlTransaction

from tests.support import platforms
from tests.support.cluster import NewCluster
from tests.support.gates import Gates
from tests.support.oracle import check_device
from tests.support.session import Session

SETTINGS = "SELECT name, setting FROM pg_settings"


def test_every_test_passes_whatever_the_settings_and_nothing_is_left(db: Session) -> None:
    db.run("LOAD 'opencl_ext'; SET ROLE alice; BEGIN; SET opencl.enabled = off; SET enable_hashjoin = off")
    db.run("SET timezone = 'Asia/Kathmandu'; SET datestyle = German")
    settings, launches = db.rows(SETTINGS), db.launches()
    outcomes = db.rows("SELECT * FROM cl_self_test()")
    assert len(outcomes) > 15 and [outcome for outcome in outcomes if outcome[1:] != ("passed", None)] == []
    assert db.launches() >= launches + len(outcomes)
    assert db.rows(SETTINGS) == settings
    assert db.value("SELECT count(*) FROM pg_class WHERE relname ^@ 'cl_self_test'") == 0
    assert db.rows("SELECT query FROM cl_stat_queries WHERE query LIKE '%cl_self_test_%'") == []


def test_floats_are_compared_in_full_and_a_failure_leaves_statistics_on(db: Session) -> None:
    db.run("""
        BEGIN;
        SET extra_float_digits = -15;
        CREATE FUNCTION show() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '%', 1234.625::float8; END $$;
        CREATE EVENT TRIGGER show ON ddl_command_start EXECUTE FUNCTION show()""")
    with pytest.raises(RaiseException, match=r"^1234\.625"):
        db.run("SELECT cl_self_test()")
    db.rollback()
    db.run("SELECT cl_stat_reset()")
    check_device(db, "SELECT count(*) FROM trips WHERE fare > 7")
    assert db.value("SELECT sum(device_calls) FROM cl_stat_queries") > 0


def test_it_cannot_run_in_a_read_only_transaction(db: Session) -> None:
    db.run("BEGIN READ ONLY")
    with pytest.raises(ReadOnlySqlTransaction):
        db.run("SELECT cl_self_test()")


def test_it_fails_without_a_device(new_cluster: NewCluster) -> None:
    cluster = new_cluster()
    platforms.remove_platforms(cluster)
    cluster.create()
    with cluster.connect() as session, pytest.raises(ObjectNotInPrerequisiteState, match="no usable OpenCL device"):
        session.run("SELECT cl_self_test()")


def test_a_device_that_loses_work_groups_gives_wrong_answers(new_cluster: NewCluster) -> None:
    cluster = new_cluster()
    gates = Gates(cluster)
    cluster.create()
    with cluster.connect() as session, gates.losing_work_groups():
        results = dict(session.rows("SELECT test, (result, detail)::text FROM cl_self_test()"))
    assert results["exact sums"].startswith('("wrong answer","PostgreSQL alone gives (')
