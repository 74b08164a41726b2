"""Building the index, and keeping it right under writes."""

import pytest

from tests.support.background import running
from tests.support.oracle import check_aggregate, check_answer, check_scan
from tests.support.plans import SCAN, explain
from tests.support.processes import wait_until
from tests.support.session import Session
from tests.support.tables import ITEM_SCAN, check_index, check_items, create_items, insert_items


@pytest.mark.parametrize("type_name", ["json", "point", "box", "json[]"])
def test_types_without_an_equality_are_refused_by_name(db: Session, type_name: str) -> None:
    db.run(f"CREATE TABLE t (a int, b {type_name})")
    report = db.error("CREATE INDEX ON t USING opencl (a, b)")
    assert report.sqlstate == "0A000"
    assert type_name in report.message


def test_the_operator_class_can_be_named_and_is_valid(db: Session) -> None:
    db.run("CREATE TABLE t (a int); CREATE INDEX ON t USING opencl (a opencl_ops)")
    assert db.value("SELECT bool_and(amvalidate(oid)) FROM pg_opclass WHERE opcname = 'opencl_ops'")


def test_a_unique_index_is_refused(db: Session) -> None:
    db.run("CREATE TABLE t (a int)")
    assert db.error("CREATE UNIQUE INDEX ON t USING opencl (a)").sqlstate == "0A000"


def test_answers_follow_every_kind_of_write(db: Session) -> None:
    create_items(db)
    for write in (
        insert_items(5001, 5500),
        "UPDATE items SET amount = amount + 100, k = k / 2 WHERE id % 9 = 0",
        "DELETE FROM items WHERE id % 7 = 0",
        f"BEGIN; {insert_items(6001, 6500)}; DELETE FROM items WHERE k < 3; ROLLBACK",
        "VACUUM items",
        "INSERT INTO items DEFAULT VALUES",
        insert_items(7001, 8000),
        "SELECT cl_compact('items_cl')",
        f"TRUNCATE items; {insert_items(1, 300)}",
        "VACUUM items",
    ):
        db.run(write)
        check_items(db)
        check_index(db)


def test_copy_and_on_conflict_reach_the_index(db: Session) -> None:
    create_items(db)
    with db.connection.cursor().copy("COPY items (id, k, amount, label) FROM STDIN") as copy:
        for n in range(5001, 7000):
            copy.write_row((n, n % 10, None, "copied"))
    db.run("CREATE UNIQUE INDEX ON items (id)")
    db.run(f"{insert_items(6500, 7500)} ON CONFLICT (id) DO UPDATE SET k = 1")
    db.run("DROP INDEX items_id_idx")
    check_items(db)
    check_index(db)


def test_an_empty_table_answers_and_then_grows(db: Session) -> None:
    create_items(db, 0)
    check_scan(db, ITEM_SCAN, may_skip=True)
    check_aggregate(db, "SELECT count(*), sum(amount), min(label) FROM items WHERE k > 0", may_skip=True)
    db.run_each(insert_items(1, 500), "VACUUM ANALYZE items")
    check_items(db)


def test_a_small_maintenance_work_mem_makes_more_segments(db: Session) -> None:
    db.set("maintenance_work_mem", "1MB")
    create_items(db, 50_000)
    several = db.value("SELECT max(segments) FROM cl_index_info('items_cl')")
    check_items(db)
    db.run_each("SET maintenance_work_mem = '256MB'", "REINDEX INDEX items_cl")
    assert db.value("SELECT max(segments) FROM cl_index_info('items_cl')") == 1 < several


def test_the_build_shows_its_progress(db: Session, other: Session) -> None:
    db.run("""
        CREATE TABLE t AS SELECT generate_series(1, 20000) AS a;
        CREATE FUNCTION gate(a int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$
        BEGIN
            IF a = 15000 THEN PERFORM pg_advisory_xact_lock(1); END IF;
            RETURN a;
        END $$""")
    other.run("SELECT pg_advisory_lock(1)")
    with running(db, "CREATE INDEX ON t USING opencl (gate(a))") as build:
        wait_until(lambda: other.value(f"SELECT pg_blocking_pids({db.pid})"), "the build to pause")
        [progress] = other.records(f"SELECT * FROM pg_stat_progress_create_index WHERE pid = {db.pid}")
        other.run("SELECT pg_advisory_unlock(1)")
        build.result()
    assert progress["phase"].startswith("building index")
    assert 0 < progress["blocks_done"] < progress["blocks_total"]


def test_an_expression_index(db: Session) -> None:
    db.run("""
        CREATE TABLE docs AS
        SELECT g AS id, jsonb_build_object('price', nullif(g % 90, 0) * 1.5, 'tag', 'T' || g % 5) AS doc
        FROM generate_series(1, 3000) g;
        CREATE INDEX ON docs USING opencl (((doc->>'price')::numeric), lower(doc->>'tag'));
        INSERT INTO docs VALUES (0, '{"price": 1000, "tag": "t1"}')""")
    where = "WHERE (doc->>'price')::numeric > 120 AND lower(doc->>'tag') = 't1'"
    assert "Filter" not in check_scan(db, f"SELECT * FROM docs {where}").one(SCAN)
    check_aggregate(db, f"SELECT sum((doc->>'price')::numeric) FROM docs {where}")


def test_a_partial_index_serves_only_queries_within_its_predicate(db: Session) -> None:
    create_items(db)
    db.run("DROP INDEX items_cl; CREATE INDEX ON items USING opencl (k, amount) WHERE id > 1000")
    db.run("UPDATE items SET id = 5000 - id WHERE k = 1")
    check_scan(db, "SELECT * FROM items WHERE k < 5 AND id > 1000")
    check_scan(db, "SELECT * FROM items WHERE k < 5 AND id > 3000")
    check_aggregate(db, "SELECT sum(amount) FROM items WHERE k < 5 AND id > 1000")
    check_answer(db, "SELECT sum(amount) FROM items WHERE k < 5 AND id > 3000")
    for outside in ("k < 5", "k < 5 AND id > 10"):
        assert not explain(db, f"SELECT * FROM items WHERE {outside}").uses_device()
    called = db.value("SELECT count(*) FROM cl_select(NULL::items, 'k', '<', 5)")
    assert called == 250


def test_toasted_and_unique_text_works_in_bounded_space(db: Session) -> None:
    long_text = "(SELECT string_agg(md5(g || '.' || n), '') FROM generate_series(1, 1000) n)"
    db.run(f"""
        CREATE TABLE notes AS SELECT g AS id, md5(g::text) AS body FROM generate_series(1, 40000) g;
        INSERT INTO notes SELECT -g, 'same start ' || {long_text} FROM generate_series(1, 200) g;
        CREATE INDEX notes_cl ON notes USING opencl (body, id);
        INSERT INTO notes SELECT -g, repeat('compressible', 50000) || g FROM generate_series(201, 205) g""")
    assert db.value("SELECT pg_relation_size('notes_cl') < pg_table_size('notes') / 2")
    for _ in ("with a tail", "vacuumed"):
        for condition in (
            "body = md5('77')",
            "body = (SELECT body FROM notes WHERE id + 0 = -5)",
            "body LIKE '%abc1%'",
            "body LIKE 'compressible%203'",
            "body > 'same start 8'",
            "body NOT IN (md5('1'), 'x') AND id < 5",
        ):
            check_scan(db, f"SELECT id, md5(body) FROM notes WHERE {condition}")
        check_answer(db, "SELECT body, count(*) FROM notes WHERE id BETWEEN -3 AND 3 GROUP BY body")
        check_answer(db, "SELECT md5(max(body)), md5(min(body)) FROM notes WHERE id < 100")
        db.run("VACUUM notes")
    check_index(db, "notes_cl")


def test_enum_labels_added_and_renamed_after_the_build(db: Session) -> None:
    db.run("""
        CREATE TYPE size AS ENUM ('small', 'large');
        CREATE TABLE t AS SELECT (enum_range(NULL::size))[1 + g % 2] AS s FROM generate_series(1, 99) g;
        CREATE INDEX ON t USING opencl (s)""")
    check_scan(db, "SELECT * FROM t WHERE s < 'large'")
    db.run("ALTER TYPE size ADD VALUE 'medium' BEFORE 'large'")
    db.run_each("INSERT INTO t VALUES ('medium')", "ALTER TYPE size RENAME VALUE 'small' TO 'tiny'", "VACUUM t")
    check_scan(db, "SELECT * FROM t WHERE s < 'large'")
    check_aggregate(db, "SELECT s, count(*), max(s) FROM t WHERE s <= 'medium' GROUP BY s")


def test_thirty_two_columns(db: Session) -> None:
    names = [f"c{n}" for n in range(32)]
    values = ", ".join(f"g * {n + 3} % 101 AS {name}" for n, name in enumerate(names))
    db.run(f"CREATE TABLE t AS SELECT {values} FROM generate_series(1, 2000) g")
    db.run(f"CREATE INDEX ON t USING opencl ({', '.join(names)})")
    check_scan(db, f"SELECT * FROM t WHERE {' AND '.join(f'{name} > 2' for name in names)}")
