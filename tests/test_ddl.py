"""DDL and PostgreSQL's tools never leave a stale column in use on the device."""

from collections.abc import Iterator

import pytest

from tests.support.cluster import Cluster
from tests.support.oracle import check_answer, check_device
from tests.support.plans import explain
from tests.support.session import Session
from tests.support.tables import ITEM_SCAN, ITEM_TOTALS, check_index, check_items, create_items, insert_items

CHANGES = {
    "reindex": ["REINDEX INDEX items_cl"],
    "reindex concurrently": ["REINDEX TABLE CONCURRENTLY items"],
    "vacuum full": ["VACUUM FULL items"],
    "cluster": ["CREATE INDEX by_k ON items (k)", "CLUSTER items USING by_k", "DROP INDEX by_k"],
    "parallel vacuum": [
        "CREATE INDEX a ON items (spare); CREATE INDEX b ON items USING opencl (spare)",
        "SET min_parallel_index_scan_size = 0",
        "VACUUM (PARALLEL 2) items",
    ],
    "type with a rewrite": ["ALTER TABLE items ALTER k TYPE bigint USING 99 - k"],
    "wider type without a rewrite": ["ALTER TABLE items ALTER amount TYPE numeric(14, 2)"],
    "text to varchar": ["ALTER TABLE items ALTER label TYPE varchar"],
    "new collation": ['ALTER TABLE items ALTER label TYPE text COLLATE "en-x-icu"'],
    "new scale": ["ALTER TABLE items ALTER amount TYPE numeric(12, 4)"],
    "add and drop columns": ["ALTER TABLE items DROP spare, ADD noise float8 DEFAULT random()"],
    "swap names": [
        "ALTER TABLE items RENAME k TO x; ALTER TABLE items RENAME id TO k; ALTER TABLE items RENAME x TO id"
    ],
    "unlogged and back": ["ALTER TABLE items SET UNLOGGED", insert_items(6001, 6100), "ALTER TABLE items SET LOGGED"],
    "truncate": ["TRUNCATE items", insert_items(301, 900), "VACUUM items"],
    "recreate": [
        "DROP INDEX items_cl",
        "UPDATE items SET k = 99 - k",
        "CREATE INDEX items_cl ON items USING opencl (label, amount, k, id)",
    ],
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_resident_index_and_a_cached_plan_follow_ddl(db: Session, other: Session, change: str) -> None:
    create_items(db)
    count = "SELECT count(*) FROM items WHERE k < 7 OR amount > 245"
    db.run(f"PREPARE q AS {count}; EXECUTE q")
    check_items(db)
    other.run_each("DELETE FROM items WHERE id % 3 = 0", insert_items(5001, 5500), *CHANGES[change])
    check_items(db)
    check_device(db, "EXECUTE q", count)
    check_index(db)


def test_a_truncate_that_is_rolled_back(db: Session) -> None:
    create_items(db)
    check_items(db)
    for step in ("BEGIN; TRUNCATE items", "TRUNCATE items"):
        db.run_each(step, insert_items(len(step), 900), "SELECT cl_compact('items_cl')")
        check_items(db)
    db.run("ROLLBACK")
    check_items(db)
    check_index(db)


@pytest.mark.parametrize("kind", ["UNLOGGED", "TEMPORARY"])
def test_tables_that_are_not_logged(db: Session, kind: str) -> None:
    create_items(db, kind=kind)
    for step in (insert_items(5001, 6000), "DELETE FROM items WHERE k = 3", "VACUUM items"):
        db.run(step)
        check_items(db)
    check_index(db)


def test_on_commit_delete_rows(db: Session) -> None:
    db.run("""
        CREATE TEMPORARY TABLE items (id int, k int, amount numeric, label text) ON COMMIT DELETE ROWS;
        CREATE INDEX items_cl ON items USING opencl (id, k, amount, label)""")
    for first in (1, 1033):
        db.run_each("BEGIN", insert_items(first, first + 999), "SELECT cl_compact('items_cl')")
        check_items(db)
        db.run("COMMIT")


def test_dropping_an_indexed_column_drops_the_index(db: Session) -> None:
    create_items(db)
    db.run("PREPARE q AS SELECT count(*) FROM items WHERE k < 7; EXECUTE q; ALTER TABLE items DROP label")
    assert not explain(db, "EXECUTE q").uses_device()
    assert db.value("EXECUTE q") == 350


def test_an_index_left_invalid_is_not_used(db: Session) -> None:
    db.run("CREATE TABLE t AS SELECT generate_series(1, 100) AS a")
    failed = db.error("CREATE INDEX CONCURRENTLY ON t USING opencl (a, (1 / (a - 50)))")
    assert failed.sqlstate == "22012"
    assert not explain(db, "SELECT * FROM t WHERE a > 10").uses_device()
    assert db.value("SELECT count(*) FROM cl_select(NULL::t, 'a', '>', 10)") == 90


@pytest.fixture
def original(server: Cluster, db: Session) -> Iterator[str]:
    """The name of a database of its own with `items` in it. The name `duplicate` is free."""
    db.run("CREATE DATABASE original")
    with server.connect("original") as session:
        session.run("CREATE EXTENSION opencl_ext")
        create_items(session)
        session.run(insert_items(5001, 5500))
    yield "original"
    db.run_each("DROP DATABASE original WITH (FORCE)", "DROP DATABASE IF EXISTS duplicate WITH (FORCE)")


def test_a_copied_database_goes_its_own_way(server: Cluster, db: Session, original: str) -> None:
    db.run(f"CREATE DATABASE duplicate TEMPLATE {original}")
    for name, k in ((original, 1), ("duplicate", 2)):
        with server.connect(name) as session:
            session.run_each(f"UPDATE items SET k = {k} WHERE id % 5 = {k}", "VACUUM items")
            check_items(session)
            check_index(session)


def test_dump_and_restore(server: Cluster, db: Session, original: str) -> None:
    dump = str(server.folder / "original.dump")
    server.tool("pg_dump", "--format=custom", "--file", dump, "-d", server.conninfo(original))
    db.run("CREATE DATABASE duplicate")
    server.tool("pg_restore", "--exit-on-error", "-d", server.conninfo("duplicate"), dump)
    with server.connect("duplicate") as session:
        check_items(session)
        check_index(session)


def test_drop_extension_and_create_it_again(server: Cluster, original: str) -> None:
    with server.connect(original) as session:
        check_items(session)
        assert session.error("DROP EXTENSION opencl_ext").sqlstate == "2BP01"
        session.run("DROP EXTENSION opencl_ext CASCADE; UPDATE items SET k = 99 - k")
        check_answer(session, ITEM_SCAN)
        check_answer(session, ITEM_TOTALS)
        session.run("CREATE EXTENSION opencl_ext")
        session.run("CREATE INDEX ON items USING opencl (id, k, amount, label)")
        check_items(session)
