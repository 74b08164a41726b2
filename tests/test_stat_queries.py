"""cl_stat_queries and cl_stat_reset."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from tests.support.cluster import Cluster, NewCluster
from tests.support.fake_worker import FakeWorker
from tests.support.installation import UNDER_TEST
from tests.support.joins import force_joins
from tests.support.oracle import on_device
from tests.support.platforms import compile_library
from tests.support.session import Session
from tests.support.tables import ITEM_SCAN, ITEM_TOTALS, create_items

JOIN = "SELECT a.id, b.id FROM items a JOIN items b ON a.id = b.k"
SUBQUERY = "SELECT (SELECT max(id) FROM items WHERE k = 3)"
DECLINED = "SELECT sum(spare) FROM items"


@pytest.fixture
def items(db: Session) -> None:
    create_items(db)
    db.run("GRANT SELECT ON items TO alice, bob; SELECT cl_stat_reset()")


def entries(session: Session) -> list[dict[str, Any]]:
    return session.records("SELECT * FROM cl_stat_queries ORDER BY query")


def calls(entry: dict[str, Any]) -> tuple[int, int, int]:
    return entry["device_calls"], entry["declined_calls"], entry["fallback_calls"]


def index_scans(session: Session) -> int:
    session.run("SELECT pg_stat_force_next_flush()")
    return int(session.value("SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelid = 'items_cl'::regclass"))


@pytest.mark.usefixtures("items")
@pytest.mark.parametrize("sql", [ITEM_SCAN, ITEM_TOTALS, JOIN, SUBQUERY])
def test_a_fallback_counts_as_one_and_not_as_a_scan(server: Cluster, db: Session, fresh: Session, sql: str) -> None:
    if sql == JOIN:
        force_joins(db)
        force_joins(fresh)
    fresh.set("opencl.worker_path", FakeWorker(server, "exit 1").path)
    fresh.run(sql)
    assert fresh.take_notices("WARNING") and index_scans(fresh) == 0
    with on_device(db):
        db.run_each(sql, sql, f"EXPLAIN {sql}")
    [entry] = entries(db)
    assert calls(entry) == (2, 0, 1) and "worker" in entry["reason"] and entry["kernel_ms"] > 0
    assert (entry["heap_fetches"] > 0) == (sql == ITEM_SCAN)
    assert index_scans(db) == (4 if sql == JOIN else 2)


@pytest.mark.usefixtures("items")
def test_queries_that_differ_only_in_their_constants_are_one(db: Session, fresh: Session) -> None:
    fresh.run("SELECT sum(spare) FROM items WHERE label <> 'it''s' AND spare < 1.5 -- first")
    fresh.run("SELECT sum(spare)\n FROM items WHERE label <> $a$se'cret$a$ AND spare < 77 /* second */")
    fresh.run("SELECT count(*) FROM pg_class")
    [entry] = entries(db)
    assert entry["query"].strip() == "SELECT sum(spare) FROM items WHERE label <> ? AND spare < ?"
    assert entry["reason"].startswith("spare is not a column of the index on items")
    assert (entry["dbid"], entry["userid"]) == db.rows(
        "SELECT oid, 10::oid FROM pg_database WHERE datname = 'postgres'"
    )[0]


@pytest.mark.usefixtures("items")
def test_a_cached_plan_keeps_its_reason(db: Session) -> None:
    db.run(f"PREPARE declined AS {DECLINED}")
    db.run_each("EXECUTE declined", "SELECT cl_stat_reset()", "EXECUTE declined", "EXECUTE declined")
    [entry] = entries(db)
    assert calls(entry) == (0, 2, 0) and "spare is not a column" in entry["reason"]


@pytest.mark.usefixtures("items")
def test_other_roles_entries_are_hidden(db: Session) -> None:
    db.run_each("SET ROLE alice", DECLINED, "SET ROLE bob")
    [entry] = entries(db)
    assert (entry["queryid"], entry["query"], entry["reason"]) == (None, "<insufficient privilege>", None)
    assert calls(entry) == (0, 1, 0)
    assert db.error("SELECT cl_stat_reset()").sqlstate == "42501"
    for role in ("alice", "pg_read_all_stats"):
        db.run(f"SET ROLE {role}")
        assert entries(db)[0]["query"] == DECLINED


@pytest.mark.usefixtures("items")
def test_row_security_hides_the_counts_of_rows(db: Session) -> None:
    db.run("ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON items USING (k = 1); SET ROLE alice")
    db.run(ITEM_SCAN)
    [entry] = entries(db)
    assert (calls(entry), entry["heap_fetches"], entry["kernel_ms"]) == ((1, 0, 0), 0, 0)


@pytest.mark.usefixtures("items")
def test_many_quick_queries_neither_fill_the_memory_nor_push_a_slow_one_out(db: Session) -> None:
    db.run_each(DECLINED, "ALTER TABLE items ADD PRIMARY KEY (id)")
    db.run("""DO $$ BEGIN FOR n IN 1..4000 LOOP
                  EXECUTE format('SELECT k AS name_%s FROM items WHERE id = 1', n);
              END LOOP; END $$""")
    found = entries(db)
    assert 1500 < len(found) <= 2048 and DECLINED in [entry["query"] for entry in found]


@pytest.mark.usefixtures("items")
def test_text_of_another_encoding_is_still_valid(server: Cluster, db: Session) -> None:
    db.run_each("DROP DATABASE IF EXISTS latin", "CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0")
    with server.connect("latin") as latin:
        latin.run('CREATE EXTENSION opencl_ext; CREATE TABLE t (a int, "é" int); CREATE INDEX ON t USING opencl (a)')
        latin.run('SELECT sum("é") FROM t')
        assert [entry["query"] for entry in entries(latin)] == ['SELECT sum("é") FROM t']
    assert [entry["query"] for entry in entries(db)] == ['SELECT sum("?") FROM t']
    db.run("DROP DATABASE latin")


def test_it_joins_to_pg_stat_statements_and_survives_a_crash(new_cluster: NewCluster) -> None:
    cluster = new_cluster({"shared_preload_libraries": "pg_stat_statements"})
    cluster.create()
    with cluster.connect() as session:
        create_items(session)
        session.run("CREATE EXTENSION pg_stat_statements")
    for _ in range(2):
        for sql in (ITEM_TOTALS, DECLINED, DECLINED):
            with cluster.connect() as session:
                session.run(sql)
        with cluster.connect() as session:
            joined = """SELECT calls, device_calls, declined_calls
                        FROM cl_stat_queries JOIN pg_stat_statements USING (userid, dbid, queryid) ORDER BY 1"""
            assert session.rows(joined) == [(1, 1, 0), (2, 0, 2)]
        cluster.kill()
        cluster.start()


@pytest.mark.usefixtures("items")
def test_the_values_of_a_security_definer_function_stay_hidden_from_its_caller(db: Session) -> None:
    db.run("""
        ALTER TABLE items ADD doc jsonb;
        CREATE FUNCTION hidden() RETURNS refcursor LANGUAGE plpgsql SECURITY DEFINER AS $$
        DECLARE secret text := 'hunter' || 2; rows refcursor := 'rows';
        BEGIN OPEN rows FOR SELECT id FROM items WHERE doc ->> secret = 'x'; RETURN rows; END $$;
        SET opencl.explain_declined = on""")
    call = "BEGIN; SELECT hidden(); FETCH rows; COMMIT"
    db.run(f"SET ROLE bob; {call}")
    assert "hunter" not in str([entries(db), db.take_notices("NOTICE"), db.rows("SELECT * FROM cl_advise()")])
    db.run(f"RESET ROLE; {call}")
    assert "hunter2" in str(db.take_notices("NOTICE")) and "hunter2" in str(entries(db))


@pytest.mark.usefixtures("items")
@pytest.mark.parametrize(
    ("constant", "is_standard"),
    [("/* a /* b */ it's */ 'secret'", "on"), ("'it\\'s secret'", "off"), ("E'a'\n'it\\'s secret'", "on")],
)
def test_no_spelling_of_a_string_stays_in_the_text(db: Session, constant: str, is_standard: str) -> None:
    if is_standard == "off":
        if UNDER_TEST.major >= 19:
            pytest.skip("PostgreSQL 19 has only standard strings")
        db.run("SET standard_conforming_strings = off; SET escape_string_warning = off")
    db.run(f"{DECLINED} WHERE label = {constant}")
    assert [entry["query"] for entry in entries(db)] == [f"{DECLINED} WHERE label = ?"]


@pytest.mark.usefixtures("items")
def test_the_work_of_an_init_plan_is_not_called_quick(db: Session) -> None:
    db.run(f"SET enable_seqscan = on; SET seq_page_cost = 100; SELECT ({DECLINED})")
    [entry] = entries(db)
    assert "spare is not a column" in entry["reason"]


def test_a_server_without_spare_shared_memory_answers_and_is_left_unlocked(new_cluster: NewCluster) -> None:
    cluster = new_cluster()
    library = compile_library("full_shared_memory", cluster.folder, f"-I{UNDER_TEST.headers}")
    cluster.create()
    with cluster.connect() as other, ThreadPoolExecutor(1) as pool, cluster.connect() as session:
        session.run(f"LOAD '{library}'")
        create_items(session)
        with on_device(session):
            session.run(ITEM_TOTALS)
        assert "queries are not counted" in cluster.log.read_text()
        # No statement timeout ends the wait for a lightweight lock.
        assert pool.submit(other.rows, "SELECT FROM pg_shmem_allocations").result(timeout=30)
