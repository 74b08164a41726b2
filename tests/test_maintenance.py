"""Sealing, merging and reusing space, and finding damage."""

from tests.support.cluster import NewCluster
from tests.support.oracle import assert_same, expected
from tests.support.session import Session
from tests.support.tables import ITEM_SCAN, check_index, check_items, create_items, index_info, insert_items


def test_index_info_follows_the_index(db: Session) -> None:
    create_items(db)
    info = db.records("SELECT * FROM cl_index_info('items_cl')")
    assert [row["column_name"] for row in info] == ["id", "k", "amount", "label"]
    for row in info:
        assert (row["segments"], row["live_rows"], row["deleted_rows"], row["tail_rows"]) == (1, 5000, 0, 0)
        assert row["encoding"]
        assert min(row["bits"], row["bytes"], row["format_version"]) > 0

    db.run(insert_items(5001, 5100))
    assert index_info(db, "tail_rows") == 100
    db.run_each("DELETE FROM items WHERE id <= 50", "VACUUM (INDEX_CLEANUP ON) items")
    assert (index_info(db, "tail_rows"), index_info(db, "live_rows")) == (0, 5050)


def test_compact_seals_the_tail_and_merges(db: Session) -> None:
    create_items(db)
    for first in range(5001, 6000, 100):
        db.run_each(insert_items(first, first + 99), "SELECT cl_compact('items_cl')")
    assert index_info(db, "tail_rows") == 0
    assert index_info(db, "segments") <= 3
    check_items(db)
    check_index(db)


def test_inserts_alone_keep_the_tail_bounded(db: Session) -> None:
    create_items(db, 0)
    db.run(insert_items(1, 200_000))
    assert index_info(db, "tail_rows") < 150_000
    check_items(db)
    check_index(db)


def test_rewriting_the_table_does_not_bloat_the_index(db: Session) -> None:
    create_items(db, 30_000)
    for _ in range(10):
        db.run_each("UPDATE items SET k = (k + 1) % 100", "VACUUM items")
    check_items(db)
    size = "SELECT pg_relation_size('items_cl')"
    settled = db.value(size)
    for _ in range(5):
        db.run_each("UPDATE items SET k = (k + 1) % 100", "VACUUM items")
    assert db.value(size) <= settled * 1.2
    assert index_info(db, "deleted_rows") <= index_info(db, "live_rows")
    check_index(db)


def test_an_open_cursor_outlives_merges_and_page_reuse(db: Session, other: Session) -> None:
    create_items(db, 20_000)
    want = expected(db, ITEM_SCAN)
    db.run(f"BEGIN; DECLARE c CURSOR FOR {ITEM_SCAN}")
    got = db.answer("FETCH 10 c")
    for _ in range(3):
        other.run_each("UPDATE items SET k = k + 1", "VACUUM items", "SELECT cl_compact('items_cl')")
    got.rows.extend(db.answer("FETCH ALL c").rows)
    assert_same(got, want)


def test_maintenance_functions_refuse_other_relations(db: Session) -> None:
    create_items(db, 10)
    db.run("CREATE INDEX plain ON items (id)")
    for function in ("cl_compact", "cl_index_check", "cl_index_info", "cl_prewarm"):
        for relation in ("plain", "items"):
            report = db.error(f"SELECT * FROM {function}('{relation}')")
            assert relation in report.message
            assert not report.sqlstate.startswith("XX"), report


def test_a_read_only_transaction_cannot_compact(db: Session) -> None:
    create_items(db, 10)
    db.run_each(insert_items(11, 20), "BEGIN READ ONLY")
    check_index(db)
    assert db.error("SELECT cl_compact('items_cl')").sqlstate == "25006"
    db.rollback()
    assert index_info(db, "tail_rows") == 10


def test_the_check_notices_keys_that_differ_from_the_heap(db: Session) -> None:
    define = "CREATE OR REPLACE FUNCTION f(a int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN {}; END'"
    db.run(define.format("a"))
    db.run("CREATE TABLE t AS SELECT generate_series(1, 100) a; CREATE INDEX t_cl ON t USING opencl (f(a))")
    check_index(db, "t_cl")
    db.run(define.format("a + (a = 50)::int"))
    assert db.error("SELECT cl_index_check('t_cl')").sqlstate == "XX002"


def test_damaged_pages_raise_an_error_that_says_to_reindex(new_cluster: NewCluster) -> None:
    cluster = new_cluster()
    cluster.create(checksums=False)
    with cluster.connect() as session:
        create_items(session, 20_000)
        file = cluster.data / session.value("SELECT pg_relation_filepath('items_cl')")
    cluster.stop()
    pages = bytearray(file.read_bytes())
    for start in range(8192, len(pages), 8192):
        pages[start + 100 : start + 8000] = bytes(byte ^ 0x55 for byte in pages[start + 100 : start + 8000])
    file.write_bytes(pages)
    cluster.start()
    with cluster.connect() as session:
        for sql in (ITEM_SCAN, "SELECT cl_index_check('items_cl')"):
            report = session.error(sql)
            assert report.sqlstate == "XX002"
            assert "REINDEX" in report.hint
        session.run("REINDEX INDEX items_cl")
        check_items(session)
