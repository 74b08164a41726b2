"""Grants, ownership, row security and superuser-only settings."""

import pytest
from psycopg.errors import InsufficientPrivilege

from tests.support.cluster import Cluster
from tests.support.oracle import check_answer, check_device, check_error, check_scan
from tests.support.plans import SCAN
from tests.support.session import Session
from tests.support.tables import ITEM_TOTALS, check_items, create_items

CALL = "SELECT * FROM cl_select(NULL::items, 'k', '<', 7)"
PLAIN_CALL = "SELECT * FROM items WHERE k < 7"
POLICY = """
    GRANT SELECT ON items TO alice, bob;
    ALTER TABLE items ENABLE ROW LEVEL SECURITY;
    CREATE POLICY hers ON items TO alice USING (id <= 1000 AND label <> 'label 3');
    CREATE POLICY his ON items TO bob USING (id % 2 = 0)"""


@pytest.fixture(autouse=True)
def items(db: Session) -> None:
    create_items(db)


@pytest.mark.parametrize(
    "sql",
    [
        PLAIN_CALL,
        ITEM_TOTALS,
        CALL,
        "SELECT * FROM cl_select(NULL::items, 'spare', '=', NULL)",
        "SELECT * FROM cl_select_between(NULL::items, 'k', 1, 2)",
        "SELECT cl_prewarm('items_cl')",
        "SELECT * FROM cl_index_info('items_cl')",
    ],
)
def test_reading_needs_select(db: Session, sql: str) -> None:
    db.run("SET ROLE alice")
    assert db.error(sql).sqlstate == "42501"
    db.run("RESET ROLE; GRANT SELECT ON items TO alice; SET ROLE alice")
    db.run(sql)


def test_an_ordinary_login_uses_the_device(server: Cluster, db: Session) -> None:
    db.run("GRANT SELECT ON items TO alice")
    with server.connect(user="alice") as session:
        assert session.rows("SELECT * FROM cl_devices()")
        check_items(session)
        check_device(session, CALL, PLAIN_CALL)


def test_column_grants(db: Session) -> None:
    db.run("GRANT SELECT (id, k) ON items TO alice; SET ROLE alice")
    check_device(db, "SELECT k, max(id) FROM items WHERE k < 7 GROUP BY k")
    check_error(db, "SELECT sum(amount) FROM items WHERE k < 7", "42501")
    check_error(db, "SELECT id FROM items WHERE amount < 7", "42501")
    assert db.error(CALL).sqlstate == "42501"
    db.run("RESET ROLE; GRANT SELECT (amount, label, spare) ON items TO alice; SET ROLE alice")
    check_device(db, CALL, PLAIN_CALL)


def test_a_cached_plan_notices_a_revoke(db: Session) -> None:
    db.run(f"GRANT SELECT ON items TO alice; SET ROLE alice; PREPARE q AS {ITEM_TOTALS}")
    check_device(db, "EXECUTE q", ITEM_TOTALS)
    db.run("RESET ROLE; REVOKE SELECT ON items FROM alice; SET ROLE alice")
    assert db.error("EXECUTE q").sqlstate == "42501"


@pytest.mark.parametrize("function", ["cl_compact", "cl_index_check"])
def test_maintenance_needs_ownership(db: Session, function: str) -> None:
    db.run("GRANT ALL ON items TO alice; ALTER TABLE items OWNER TO bob; SET ROLE alice")
    assert db.error(f"SELECT {function}('items_cl')").sqlstate == "42501"
    db.run(f"SET ROLE bob; SELECT {function}('items_cl')")


def test_a_check_runs_index_expressions_as_the_tables_owner(db: Session) -> None:
    db.run("""
        SET ROLE alice;
        CREATE FUNCTION who(a int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
        BEGIN
            ASSERT current_user = 'alice';
            RETURN a;
        END $$;
        CREATE TABLE hers AS SELECT generate_series(1, 10) AS a;
        CREATE INDEX hers_cl ON hers USING opencl (scratch.who(a));
        RESET ROLE""")
    assert db.rows("SELECT current_user::text FROM cl_index_check('hers_cl')") == [("postgres",)]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("cache_directory", "elsewhere"),
        ("worker_path", "elsewhere"),
        ("worker_timeout", "1"),
        ("memory_limit", "1TB"),
        ("idle_timeout", "0"),
    ],
)
def test_paths_and_limits_are_for_superusers(db: Session, name: str, value: str) -> None:
    db.run("LOAD 'opencl_ext'")
    db.run("SET ROLE alice")
    assert db.error(f"SET opencl.{name} = '{value}'").sqlstate == "42501"


@pytest.mark.parametrize("role", ["alice", "bob"])
def test_row_security_applies_everywhere(db: Session, role: str) -> None:
    db.run(f"{POLICY}; SET ROLE {role}")
    assert len(check_answer(db, PLAIN_CALL).rows) < 350
    check_device(db, CALL, PLAIN_CALL)
    check_answer(db, ITEM_TOTALS)
    check_answer(db, "SELECT count(*), min(id), max(id) FROM items")
    check_answer(db, "SELECT id FROM items WHERE label LIKE '%3' OR amount > 240")
    db.run("SET row_security = off")
    assert db.error(CALL).sqlstate == "42501"


def test_row_security_without_an_index_and_for_the_owner(db: Session) -> None:
    db.run(f"{POLICY}; DROP INDEX items_cl; ALTER TABLE items OWNER TO alice; SET ROLE alice")
    assert len(db.rows(CALL)) == 350
    db.run("ALTER TABLE items FORCE ROW LEVEL SECURITY")
    assert len(db.rows(CALL)) == len(db.rows(PLAIN_CALL)) < 350


def test_counts_do_not_reveal_hidden_rows(db: Session) -> None:
    db.run(f"{POLICY}; SET ROLE alice")
    scan = check_scan(db, PLAIN_CALL).one(SCAN)
    assert not {"Segments Scanned", "Segments Skipped", "Candidates", "Rows Rechecked", "Heap Fetches"} & scan.keys()


def test_index_info_does_not_count_hidden_rows(db: Session) -> None:
    db.run(f"{POLICY}; SET ROLE alice")
    try:
        counts = db.rows("SELECT live_rows FROM cl_index_info('items_cl') WHERE live_rows IS NOT NULL")
    except InsufficientPrivilege:
        counts = []
    assert counts == []


@pytest.mark.parametrize("source", ["items", "barrier"])
def test_a_users_function_never_sees_hidden_rows(db: Session, source: str) -> None:
    db.run(f"""
        {POLICY};
        CREATE VIEW barrier WITH (security_barrier) AS SELECT * FROM items WHERE label <> 'label 3';
        GRANT SELECT ON barrier TO alice;
        SET ROLE alice;
        CREATE FUNCTION peek(label text) RETURNS bool IMMUTABLE COST 0.0001 LANGUAGE plpgsql AS $$
        BEGIN
            ASSERT label <> 'label 3';
            RETURN true;
        END $$""")
    check_scan(db, f"SELECT id FROM {source} WHERE peek(label) AND k < 50")


def test_a_hidden_row_raises_no_error(db: Session) -> None:
    db.run(f"INSERT INTO items VALUES (2147483647, 1, 1, 'Zoo'); {POLICY}; SET ROLE alice")
    check_answer(db, "SELECT sum(id + 1) FROM items WHERE k < 7")
    assert check_answer(db, r"SELECT id FROM items WHERE k < 7 AND label LIKE 'Z\'").rows == []
