"""Each backend's cached context, and its worker's life beside the rest of PostgreSQL."""

from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.oracle import check_aggregate, check_answer, check_scan, expected
from tests.support.plans import SCAN, analyze, explain
from tests.support.processes import children, is_running, wait_for_exit, wait_until
from tests.support.session import Session
from tests.support.tables import ITEM_SCAN, check_items, create_items, insert_items

QUERY = "SELECT id FROM trips WHERE fare > 499"


def test_the_context_appears_at_first_use(fresh: Session) -> None:
    assert fresh.context() == {}
    check_scan(fresh, QUERY)
    context = fresh.context()
    assert is_running(context["worker_pid"])
    assert context["worker_pid"] != fresh.pid
    assert context["bytes_uploaded"] > 0
    assert context["bytes_resident"] > 0
    described = (context["platform"], context["device"], context["device_description"])
    assert described in [row[:3] for row in fresh.rows("SELECT * FROM cl_devices()")]


def test_new_constants_reuse_context_programs_and_columns(db: Session) -> None:
    def ask(n: int) -> None:
        check_scan(db, f"SELECT id FROM trips WHERE fare > {490 + n} AND driver < {900 - n}")
        check_aggregate(db, f"SELECT zone, sum(fare * {2 + n}) FROM trips WHERE tip > {3 + n} GROUP BY 1")

    ask(0)
    before = db.context()
    for n in range(1, 5):
        ask(n)
    after = db.context()
    for field in ("worker_pid", "created_at", "programs_built", "bytes_uploaded"):
        assert after[field] == before[field], field


def test_each_backend_has_its_own_worker_and_counters(db: Session, other: Session) -> None:
    check_scan(other, QUERY)
    before = other.context()
    check_scan(db, QUERY)
    assert other.context() == before
    assert db.context()["worker_pid"] != before["worker_pid"]


def test_a_released_context_is_made_again(fresh: Session) -> None:
    check_scan(fresh, QUERY)
    first = fresh.context()
    fresh.run_each("SELECT cl_release_context()", "SELECT cl_release_context()")
    assert fresh.context() == {}
    wait_for_exit(first["worker_pid"])
    check_scan(fresh, QUERY)
    assert fresh.context()["created_at"] > first["created_at"]


def test_prewarm_leaves_nothing_to_upload(fresh: Session) -> None:
    create_items(fresh)
    resident = fresh.value("SELECT cl_prewarm('items_cl')")
    assert 0 < resident <= fresh.context()["bytes_resident"]
    assert analyze(fresh, ITEM_SCAN).one(SCAN)["Bytes Uploaded"] == 0
    assert fresh.value("SELECT cl_prewarm('items_cl')") == resident


def test_a_write_uploads_only_what_changed(db: Session) -> None:
    create_items(db, 60_000)
    cold = analyze(db, ITEM_SCAN).one(SCAN)["Bytes Uploaded"]
    db.run(insert_items(60_001, 60_010))
    assert analyze(db, ITEM_SCAN).one(SCAN)["Bytes Uploaded"] < cold / 10
    check_items(db)


def test_the_memory_limit_bounds_what_stays_resident(fresh: Session) -> None:
    fresh.run("""
        SET opencl.memory_limit = '16MB'; SET maintenance_work_mem = '8MB';
        CREATE TABLE wide AS
        SELECT hashint8extended(g, 1) a, hashint8extended(g, 2) b, hashint8extended(g, 3) c,
               hashint8extended(g, 4) d, hashint8extended(g, 5) e, hashint8extended(g, 6) f
        FROM generate_series(1, 400000) g;
        CREATE INDEX ON wide USING opencl (a, b, c, d, e, f)""")
    check_answer(fresh, "SELECT count(*), max(f) FROM wide WHERE a > b AND c > d AND e > 0")
    assert fresh.context().get("bytes_resident", 0) <= 16 * 2**20


def test_writers_and_plain_explain_start_no_worker(fresh: Session) -> None:
    create_items(fresh)
    fresh.run_each(insert_items(5001, 6000), "DELETE FROM items WHERE k = 3", "VACUUM items")
    fresh.run_each("UPDATE items SET k = 1 WHERE k = 2", "SELECT cl_compact('items_cl')")
    assert explain(fresh, ITEM_SCAN).uses_device()
    assert fresh.context() == {}
    assert children(fresh.pid) == []


def test_the_worker_exits_with_its_backend(fresh: Session) -> None:
    check_scan(fresh, QUERY)
    worker = fresh.context()["worker_pid"]
    assert is_running(worker)
    fresh.close()
    wait_for_exit(worker)


def test_jit_and_kernel_builds_share_a_backend(fresh: Session, server: Cluster) -> None:
    with fresh.settings({"jit": "on"}):
        if not fresh.value("SELECT pg_jit_available()"):
            pytest.skip("this PostgreSQL has no JIT compiler")

    def compiled_query() -> None:
        with fresh.settings({"jit": "on", "jit_above_cost": 0, "opencl.enabled": "off"}):
            [plan] = fresh.value("EXPLAIN (ANALYZE, FORMAT JSON) SELECT sum(fare + tip) FROM trips")
        assert plan["JIT"]["Functions"] > 0

    # An empty cache makes the driver run its own compiler.
    fresh.set("opencl.cache_directory", server.folder / "cold-cache")
    compiled_query()
    check_scan(fresh, QUERY)
    compiled_query()
    with fresh.settings({"jit": "on", "jit_above_cost": 0}):
        check_scan(fresh, "SELECT fare + 1 FROM trips WHERE fare > 499 AND note <> 'note 1'")
        check_aggregate(fresh, "SELECT zone, sum(fare) + 1 FROM trips WHERE tip > 1 GROUP BY 1")


def test_parallel_queries_and_notify_work_after_listing_devices(fresh: Session, other: Session) -> None:
    assert fresh.rows("SELECT * FROM cl_devices()")
    check_scan(fresh, QUERY)

    fresh.run("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0; SET enable_seqscan = on")
    parallel = "SELECT count(*) FROM trips WHERE note = 'note 1'"
    assert any(node.get("Workers Launched") for node in analyze(fresh, parallel).nodes())
    assert expected(fresh, parallel).rows == [("4600",)]

    received = []
    fresh.connection.add_notify_handler(lambda notify: received.append(notify.payload))
    fresh.run("LISTEN news")
    other.run("NOTIFY news, 'delivered'")
    wait_until(lambda: fresh.run("SELECT") and received, "the notification")
    assert received == ["delivered"]


def test_no_driver_is_loaded_into_the_backend(db: Session) -> None:
    check_scan(db, QUERY)
    libraries = db.value("SELECT pg_read_file('/proc/self/maps')").split()
    assert not [name for name in libraries if Path(name).name.startswith(("libOpenCL", "libpocl"))]
