"""Each execution of a join reads its tables anew, under the query's snapshot, and may fall back."""

import os
import signal

import pytest

from tests.support.cluster import Cluster
from tests.support.fake_worker import FakeWorker
from tests.support.joins import (
    BY_BRAND,
    FIVE_TABLES,
    SMALL_ONES,
    check_products,
    create_store,
    force_joins,
    index_products,
)
from tests.support.oracle import assert_same, check_answer, check_device, check_join, expected, on_device
from tests.support.plans import analyze, explain
from tests.support.processes import wait_for_exit
from tests.support.pushdown import device_joins
from tests.support.session import Session


@pytest.fixture(autouse=True)
def store(db: Session) -> None:
    create_store(db)


@pytest.mark.parametrize("bits", [None, 64, 2], ids=["without an index", "with one", "with few bits"])
def test_both_tables_obey_the_snapshot(db: Session, other: Session, bits: int | None) -> None:
    if bits:
        index_products(db)
        db.run(f"ALTER INDEX products_cl SET (device_bits = {bits})")
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = expected(db, BY_BRAND)
    other.run("""
        UPDATE products SET brand = 'new', size = 1 WHERE product < 50;
        DELETE FROM products WHERE product % 9 = 0;
        UPDATE sales SET product = product + 1 WHERE id % 5 = 0""")
    other.run("BEGIN; INSERT INTO products VALUES (-7, 'pending', 1, 0); DELETE FROM products WHERE product = 61")
    check_products(db)
    assert_same(db.answer(BY_BRAND), before)
    db.run("UPDATE products SET brand = 'mine', size = 1 WHERE product = 100")
    check_products(db)
    db.run("COMMIT")
    for step in ("SELECT", "ROLLBACK", "VACUUM products"):
        other.run(step)
        check_products(db)


def test_a_cursor_keeps_its_tables_as_they_were(db: Session) -> None:
    db.run("ALTER TABLE sales ADD note text; UPDATE sales SET note = 'note ' || id")
    want = expected(db, SMALL_ONES)
    force_joins(db)
    db.run(f"BEGIN; DECLARE c SCROLL CURSOR FOR {SMALL_ONES}; DELETE FROM products; UPDATE sales SET note = 'new'")
    with on_device(db):
        assert_same(db.answer("FETCH ALL c"), want)
    assert_same(db.answer("FETCH BACKWARD ALL c"), want)


def test_a_generic_plan_reads_the_tables_each_time(db: Session) -> None:
    sql = BY_BRAND.replace("15", "{}")
    force_joins(db)
    db.run(f"SET plan_cache_mode = force_generic_plan; PREPARE q(int) AS {sql.format('$1')}")
    assert device_joins(explain(db, "EXECUTE q(1)")) == {"sales", "products"}
    for size in (3, 18, 3):
        check_device(db, f"EXECUTE q({size})", sql.format(size))
        db.run("UPDATE products SET size = (size + 1) % 20")
    assert db.rows("EXECUTE q(NULL)") == []


@pytest.mark.parametrize("output", ["count(*), sum(price)", "id"])
def test_rescans(db: Session, output: str) -> None:
    for condition in ("size = n", "quantity = n", "size < n AND quantity > n", "size + quantity = n"):
        inner = f"SELECT {output} FROM sales JOIN products USING (product) WHERE {condition} AND day < '2024-01-20'"
        check_join(db, f"SELECT * FROM unnest(ARRAY[4, 9, NULL, 4, 99, 2]) n, LATERAL ({inner} OFFSET 0) i")


def test_a_key_that_turns_out_not_to_be_unique(db: Session) -> None:
    """A deferred constraint promises nothing within a transaction."""
    db.run("ALTER TABLE products DROP CONSTRAINT products_pkey, ADD PRIMARY KEY (product) INITIALLY DEFERRED")
    db.run("BEGIN; INSERT INTO products VALUES (21, 'twin', 1, 0)")
    check_products(db)


def test_a_parallel_plan_as_the_fallback(db: Session) -> None:
    db.run("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0; SET enable_seqscan = on")
    db.run("SET cpu_tuple_cost = 10")
    sql = "SELECT cost, count(*) FROM sales JOIN products USING (product) GROUP BY cost"
    plan = analyze(db, sql)
    assert device_joins(plan) and plan.node_types() & {"Gather", "Gather Merge"} and not plan.fallbacks(), plan
    db.run("UPDATE products SET cost = 'NaN' WHERE product = 21")
    check_answer(db, sql)
    assert analyze(db, sql).fallbacks()


def test_a_value_without_a_key_makes_the_rows_fall_back(db: Session) -> None:
    db.run("INSERT INTO sales (id, product, price) VALUES (0, 1, 'NaN')")
    force_joins(db)
    for sql in (SMALL_ONES, BY_BRAND):
        assert device_joins(explain(db, sql))
        assert any("NaN" in row for row in check_answer(db, sql).rows)


@pytest.mark.parametrize("sql", [FIVE_TABLES, SMALL_ONES], ids=["groups", "rows"])
def test_a_worker_that_dies(server: Cluster, db: Session, fresh: Session, sql: str) -> None:
    index_products(db)
    want = expected(db, sql)
    force_joins(fresh)
    fresh.set("opencl.worker_path", FakeWorker(server, "exit 1").path)
    assert device_joins(explain(fresh, sql))
    assert_same(fresh.answer(sql), want)
    assert len(fresh.take_notices("WARNING")) == 1

    fresh.run("RESET opencl.worker_path; SELECT cl_release_context()")
    with on_device(fresh):
        fresh.run(sql)
    worker = fresh.context()["worker_pid"]
    os.kill(worker, signal.SIGKILL)
    wait_for_exit(worker)
    assert_same(fresh.answer(sql), want)
