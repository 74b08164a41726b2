"""What PostgreSQL's own catalogues and statistics show of the extension."""

import os
import signal

import pytest

from tests.support.background import running
from tests.support.oracle import assert_same, check_device, on_device
from tests.support.processes import wait_until
from tests.support.session import Session
from tests.support.tables import ITEM_SCAN, ITEM_TOTALS, create_items

FUNCTIONS = """
    SELECT p.oid::regprocedure::text AS signature, obj_description(p.oid, 'pg_proc') AS comment,
           pronargs, proargnames, provolatile, proparallel
    FROM pg_proc p JOIN pg_depend d ON (classid, objid) = ('pg_proc'::regclass, p.oid)
    JOIN pg_extension e ON (refclassid, refobjid) = ('pg_extension'::regclass, e.oid)
    WHERE extname = 'opencl_ext'"""


def test_every_function_has_a_comment(db: Session) -> None:
    functions = db.records(FUNCTIONS)
    assert len(functions) > 20
    assert [function["signature"] for function in functions if not function["comment"]] == []


def test_every_callable_function_has_named_arguments_and_safe_labels(db: Session) -> None:
    """`cl_columns` and its type's functions serve only as an index's key."""
    functions = db.records(f"{FUNCTIONS} AND NOT 'internal'::regtype = ANY (proargtypes) AND proname !~ '^cl_column'")
    assert len(functions) > 20
    for function in functions:
        names = (function["proargnames"] or [])[: function["pronargs"]]
        assert len([name for name in names if name]) == function["pronargs"], function
        assert function["provolatile"] != "i", function
        assert function["proparallel"] != "s", function


def test_every_setting_has_a_description_and_every_amount_a_unit(db: Session) -> None:
    db.run("LOAD 'opencl_ext'")
    settings = {
        setting["name"]: setting for setting in db.records("SELECT * FROM pg_settings WHERE name LIKE 'opencl.%'")
    }
    assert {"opencl.enabled", "opencl.device", "opencl.memory_limit", "opencl.worker_timeout"} <= settings.keys()
    for name, setting in settings.items():
        assert setting["short_desc"].endswith("."), name
        if name.endswith(("_limit", "_timeout")):
            assert setting["unit"], name
            assert 0 <= int(setting["min_val"]) < int(setting["max_val"]), name


@pytest.mark.parametrize(
    "sql",
    [ITEM_SCAN, ITEM_TOTALS, "SELECT * FROM cl_select(NULL::items, 'k', '<', 7)"],
    ids=["scan", "aggregate", "function"],
)
def test_scans_count_in_the_indexs_statistics(db: Session, sql: str) -> None:
    def scans() -> int:
        db.run("SELECT pg_stat_force_next_flush()")
        return db.value("SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelid = 'items_cl'::regclass")

    create_items(db)
    db.run(f"EXPLAIN {sql}")
    assert scans() == 0
    for done in (1, 2):
        with on_device(db):
            db.run(sql)
        assert scans() == done


def test_a_backend_that_waits_for_its_worker_shows_a_wait_event(fresh: Session, other: Session) -> None:
    sql = "SELECT id FROM trips WHERE fare > 499"
    event = f"SELECT wait_event_type FROM pg_stat_activity WHERE pid = {fresh.pid}"
    want = check_device(fresh, sql)
    worker = fresh.context()["worker_pid"]
    with on_device(fresh):
        os.kill(worker, signal.SIGSTOP)
        with running(fresh, sql) as query:
            wait_until(lambda: other.value(event) == "Extension", "the wait event")
            os.kill(worker, signal.SIGCONT)
            assert_same(query.result(), want)
    assert other.value(event) != "Extension"
