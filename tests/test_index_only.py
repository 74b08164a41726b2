"""A scan whose columns are all in the index takes the rows of all-visible pages from there."""

import json

import pytest

from tests.support.background import running
from tests.support.cluster import Cluster
from tests.support.oracle import assert_same, check_scan, expected, on_device
from tests.support.pauses import wait_for_lock
from tests.support.plans import SCAN, Node, Plan
from tests.support.pushdown import operator_names
from tests.support.sales import add_undecided_sales, create_sales, insert_sales
from tests.support.session import Answer, Session

VACUUM = "VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) sales"
COVERED = "SELECT id, buyer, shop, units, price, weight, code FROM sales WHERE units > 10"


@pytest.fixture(autouse=True)
def sales(db: Session) -> None:
    create_sales(db)


def scan(session: Session, sql: str) -> Node:
    return check_scan(session, sql).one(SCAN)


def test_covered_scans_fetch_nothing_from_the_heap(db: Session) -> None:
    for sql in (
        COVERED,
        "SELECT upper(code), price * 2 FROM sales WHERE shop = 3",
        "SELECT code, price FROM sales ORDER BY price DESC NULLS LAST, id LIMIT 9",
    ):
        node = scan(db, sql)
        assert operator_names(node)[0] == "Project", sql
        assert node["Rows Read from Index"] == node["Actual Rows"] > 0, sql
        assert node["Heap Fetches"] == 0, sql


def test_other_columns_come_from_the_heap(db: Session) -> None:
    for rest in (
        "id, spare FROM sales WHERE",
        "id, ctid FROM sales WHERE",
        "sales FROM sales WHERE",
        "id FROM sales WHERE spare IS NULL AND",
    ):
        node = scan(db, f"SELECT {rest} shop = 3")
        assert "Project" not in operator_names(node), rest
        assert node["Heap Fetches"] > 0, rest


def test_changed_pages_come_from_the_heap(db: Session, other: Session) -> None:
    db.run("DELETE FROM sales WHERE id < 50; UPDATE sales SET price = 1 WHERE id BETWEEN 500 AND 520")
    other.run(f"BEGIN; DELETE FROM sales WHERE id BETWEEN 900 AND 950; {insert_sales(20_001, 20_100)}")
    node = scan(db, COVERED)
    assert 0 < node["Heap Fetches"] < 1000 < node["Rows Read from Index"]


def test_values_that_the_index_lacks_come_from_the_heap(db: Session) -> None:
    add_undecided_sales(db)
    node = scan(db, COVERED)
    assert 0 < node["Heap Fetches"] < 1000 < node["Rows Read from Index"]


@pytest.mark.parametrize(
    ("declaration", "values"),
    [
        ("numeric", "1, 1.0, 1.00, 0.000, 1e40, NaN, -Infinity"),
        ("float8", "0, -0, NaN, 5e-324, -Infinity"),
        ("real", "0, -0, 0.1, 1e-45"),
        ("bpchar", 'a, "a ", "a  ", ""'),
        ("char(4)", 'a, "", abcd'),
        ("interval", "1 mon, 30 days, 720:00:00"),
    ],
)
def test_each_row_keeps_its_spelling(db: Session, declaration: str, values: str) -> None:
    db.run_each(
        f"""CREATE TABLE t AS SELECT g AS id, v::{declaration}
            FROM generate_series(1, 300) g, unnest('{{{values}, NULL}}'::text[]) v;
            CREATE INDEX ON t USING opencl (id, v)""",
        "VACUUM ANALYZE t",
    )
    assert scan(db, "SELECT id, v, format('%s|', v) FROM t WHERE id > 7")["Actual Rows"] > 0


def test_current_of_after_hot_updates(db: Session) -> None:
    db.run_each("UPDATE sales SET spare = 0 WHERE id % 20 = 0", "VACUUM sales")
    sql = "SELECT id FROM sales WHERE id IN (20, 40, 41)"
    assert scan(db, sql)["Heap Fetches"] == 0
    with on_device(db):
        db.run(f"BEGIN; DECLARE c CURSOR FOR {sql}")
        for _ in range(3):
            fetched = db.rows("FETCH c")
            assert db.rows("UPDATE sales SET spare = 1 WHERE CURRENT OF c RETURNING id") == fetched != []


def test_pages_that_are_reused_in_mid_scan(db: Session, other: Session, server: Cluster) -> None:
    db.run("""CREATE FUNCTION stop_at(id int) RETURNS int LANGUAGE plpgsql AS $$
        BEGIN IF id = 30 THEN PERFORM pg_advisory_xact_lock_shared(7); END IF; RETURN id; END $$""")
    sql = "SELECT stop_at(id), price, code FROM sales WHERE id > 10"

    def overtaken(statement: str) -> Answer:
        with server.connect() as keeper:
            keeper.run("SELECT pg_advisory_lock(7)")
            with on_device(db), running(db, statement) as reader:
                wait_for_lock(keeper, db, reader, "locktype = 'advisory'")
                for _ in range(3):
                    other.run_each(insert_sales(-2000, -1), "SELECT cl_compact('sales_cl')", VACUUM)
                keeper.run("SELECT pg_advisory_unlock(7)")
                return reader.result()

    want = expected(db, sql)
    assert_same(overtaken(sql), want)
    [(explained,)] = overtaken(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}").rows
    node = Plan(json.loads(explained)[0]["Plan"]).one(SCAN)
    assert 0 < node["Rows Read from Index"] < node["Heap Fetches"]


@pytest.mark.parametrize(("column_type", "send"), [("float8", "float8send"), ("real", "float4send")])
def test_a_nan_keeps_its_bits(db: Session, column_type: str, send: str) -> None:
    db.run_each(
        f"""CREATE TABLE odd AS SELECT g AS id, CASE WHEN g < 9 THEN -'NaN'::{column_type} ELSE g END AS f
        FROM generate_series(1, 3000) g;
        CREATE INDEX ON odd USING opencl (id, f)""",
        "VACUUM ANALYZE odd",
    )
    scan = check_scan(db, f"SELECT id, {send}(f) FROM odd WHERE id < 900").one(SCAN)
    assert scan["Heap Fetches"] > 0 < scan["Rows Read from Index"]
