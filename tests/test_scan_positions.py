"""The scan in every place where a scan can stand."""

import pytest

from tests.support.oracle import PLAIN, assert_same, check_answer, check_scan, expected, on_device
from tests.support.plans import JOIN, SCAN, explain
from tests.support.session import Session
from tests.support.tables import check_index, check_items, create_items, insert_items

# A join that shows a system column stays with PostgreSQL.
POSITIONS = {
    "cte": "WITH dear AS MATERIALIZED (SELECT id, tip FROM trips WHERE fare > 498) "
    "SELECT * FROM dear a JOIN dear b USING (tip)",
    "recursive cte": "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL "
    "SELECT (SELECT id FROM trips WHERE id = n + 5) FROM r WHERE n < 30) SELECT * FROM r",
    "lateral": "SELECT d, t.* FROM unnest('{1, NULL, 5, 5, 9999}'::int[]) d, "
    "LATERAL (SELECT id FROM trips WHERE driver = d OFFSET 0) t",
    "lateral with a limit": "SELECT d FROM generate_series(1, 5) d, "
    "LATERAL (SELECT FROM trips WHERE driver = d LIMIT 2) t",
    "correlated subquery": "SELECT z, (SELECT count(DISTINCT driver) FROM trips WHERE zone = z AND fare > 490) "
    "FROM unnest('{Zoo, airport, nowhere}'::text[]) z",
    "exists": "SELECT d FROM generate_series(995, 1005) d WHERE EXISTS (SELECT FROM trips WHERE driver = d OFFSET 0)",
    "self-join": "SELECT a.ctid, b.ctid FROM trips a JOIN trips b USING (driver) WHERE a.fare > 499 AND b.fare < 5",
    "outer join": "SELECT g, t.ctid FROM generate_series(1, 50) g LEFT JOIN trips t ON t.driver = g AND t.fare > 480",
    "union": "SELECT id FROM trips WHERE fare > 499 UNION ALL SELECT driver FROM trips WHERE tip = 0",
    "sort and limit": "SELECT * FROM trips WHERE fare > 400 ORDER BY tip, id LIMIT 5 OFFSET 2",
    "window": "SELECT id, rank() OVER (PARTITION BY zone ORDER BY fare) FROM trips WHERE fare > 499",
    "system columns": "SELECT ctid, tableoid::regclass, t FROM trips t WHERE fare > 499",
    "no columns": "SELECT FROM trips WHERE fare > 499",
    "gating condition": "SELECT id FROM trips WHERE fare > 499 AND now() > '2000-01-01'",
}


@pytest.mark.parametrize("position", POSITIONS)
def test_within_a_larger_query(db: Session, position: str) -> None:
    check_scan(db, POSITIONS[position])


def test_a_false_gating_condition(db: Session) -> None:
    assert check_answer(db, "SELECT id FROM trips WHERE fare > 499 AND now() < '2000-01-01'").rows == []


def test_tablesample_is_honoured(db: Session) -> None:
    check_answer(db, "SELECT id FROM trips TABLESAMPLE BERNOULLI (10) REPEATABLE (1) WHERE fare > 490")
    check_answer(db, "SELECT count(*) FROM trips TABLESAMPLE SYSTEM (10) REPEATABLE (1) WHERE fare > 490")


@pytest.mark.parametrize("join", ["nestloop", "mergejoin", "hashjoin"])
def test_under_each_kind_of_join(db: Session, join: str) -> None:
    for method in ("nestloop", "mergejoin", "hashjoin", "material", "memoize"):
        db.set(f"enable_{method}", method == join)
    sql = "SELECT a.ctid, b.ctid FROM trips a JOIN trips b USING (driver) WHERE a.id < 9 AND b.fare < 50"
    assert not check_scan(db, sql).all(JOIN)


def test_in_a_forced_parallel_plan(db: Session) -> None:
    db.run("""
        SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0;
        SELECT set_config(name, 'on', false) FROM pg_settings
        WHERE name IN ('force_parallel_mode', 'debug_parallel_query')""")
    check_answer(db, POSITIONS["self-join"])
    check_answer(db, "SELECT zone, sum(fare) FROM trips WHERE tip > 3 GROUP BY zone")


def test_a_generic_plan_takes_new_parameters_and_sees_new_rows(db: Session) -> None:
    create_items(db)
    db.run("SET plan_cache_mode = force_generic_plan")
    db.run("PREPARE q(int, numeric) AS SELECT * FROM items WHERE k = $1 AND amount > $2")
    assert "$1" in explain(db, "EXECUTE q(1, 1)").one(SCAN)["Device Cond"]
    with on_device(db):
        for n, (k, amount) in enumerate([(1, 10), (2, 200.5), ("NULL", 1), (3, "NULL"), (1, 10)]):
            want = expected(db, f"SELECT * FROM items WHERE k = {k} AND amount > {amount}")
            assert_same(db.answer(f"EXECUTE q({k}, {amount})"), want)
            db.run(insert_items(6000 + 200 * n, 6199 + 200 * n))


def test_a_generic_plan_follows_the_time_zone(db: Session) -> None:
    sql = "SELECT id FROM trips WHERE picked_up < date '2024-01-02'"
    db.run(f"PREPARE q AS {sql}")
    for zone in ("UTC", "Asia/Tokyo", "America/Lima"):
        db.set("timezone", zone)
        with on_device(db):
            assert_same(db.answer("EXECUTE q"), expected(db, sql))


def test_parameters_bound_by_a_driver(db: Session) -> None:
    check_scan(db, "SELECT id FROM trips WHERE fare > %s AND zone = %s AND driver = ANY (%s)", (9.5, "Zoo", [1, 2, 3]))


def test_in_plpgsql(db: Session) -> None:
    db.run("""
        CREATE FUNCTION total(last int) RETURNS numeric LANGUAGE plpgsql AS $$
        DECLARE
            result numeric := 0;
            trip record;
        BEGIN
            FOR d IN 1..last LOOP
                FOR trip IN SELECT fare FROM trips WHERE driver = d AND fare IS NOT NULL LOOP
                    result := result + trip.fare;
                END LOOP;
                BEGIN
                    PERFORM 1 / (id - id) FROM trips WHERE driver = d;
                EXCEPTION WHEN division_by_zero THEN
                END;
            END LOOP;
            RETURN result;
        END $$""")
    with on_device(db):
        got = db.answer("SELECT total(12)")
    assert_same(got, expected(db, "SELECT sum(fare) FROM trips WHERE driver BETWEEN 1 AND 12"))


def test_cursors_interleave_scroll_and_hold(db: Session) -> None:
    queries = {"a": "SELECT id FROM trips WHERE fare > 490", "b": "SELECT id FROM trips WHERE driver < 9"}
    with on_device(db):
        db.run(f"BEGIN; DECLARE a SCROLL CURSOR FOR {queries['a']}; DECLARE b CURSOR WITH HOLD FOR {queries['b']}")
        a, b = db.answer("FETCH 5 a"), db.answer("FETCH 5 b")
    check_scan(db, "SELECT id FROM trips WHERE tip = 1")
    a.rows.extend(db.answer("FETCH ALL a").rows)
    assert db.answer("FETCH BACKWARD ALL a").rows == a.rows[::-1]
    db.run("COMMIT")
    b.rows.extend(db.answer("FETCH ALL b").rows)
    assert_same(a, expected(db, queries["a"]))
    assert_same(b, expected(db, queries["b"]))


def test_a_cursor_survives_releasing_the_context(fresh: Session) -> None:
    sql = "SELECT id FROM trips WHERE fare > 400"
    with on_device(fresh):
        fresh.run(f"BEGIN; DECLARE c CURSOR FOR {sql}")
        got = fresh.answer("FETCH 5 c")
    fresh.run("SELECT cl_release_context()")
    got.rows.extend(fresh.answer("FETCH ALL c").rows)
    assert_same(got, expected(fresh, sql))


def test_where_current_of(db: Session) -> None:
    create_items(db, 500)
    db.run("BEGIN; DECLARE c CURSOR FOR SELECT id FROM items WHERE k = 7 FOR UPDATE")
    fetched = db.value("FETCH 1 c")
    assert db.value("UPDATE items SET spare = 1 WHERE CURRENT OF c RETURNING id") == fetched


@pytest.mark.parametrize("options", ["", "WITH (security_barrier)"])
def test_through_a_view(db: Session, options: str) -> None:
    db.run(f"CREATE VIEW dear {options} AS SELECT id, driver, zone FROM trips WHERE fare > 450")
    check_scan(db, "SELECT * FROM dear WHERE driver < 100 AND zone LIKE 'O%'")


@pytest.mark.parametrize(
    "sql",
    [
        "UPDATE items SET k = k + 1 WHERE k < 5 RETURNING *",
        "DELETE FROM items WHERE k < 5 RETURNING *",
        "SELECT * FROM items WHERE k < 5 FOR UPDATE",
    ],
)
def test_locking_statements_are_left_to_postgresql(db: Session, sql: str) -> None:
    create_items(db)
    assert not explain(db, sql).uses_device()
    assert len(db.rows(sql)) == 250
    check_items(db)


def test_as_the_source_of_writes_to_its_own_table(db: Session) -> None:
    create_items(db)
    with on_device(db):
        assert db.run("INSERT INTO items SELECT * FROM items WHERE k < 50").rowcount == 2500
    joined = "UPDATE items a SET k = 0 FROM items b WHERE b.id = 60 AND a.k = b.k"
    assert db.run(joined).rowcount == 50
    with db.settings(PLAIN):
        assert db.value("SELECT count(*) FROM items") == 7500
    check_items(db)
    check_index(db)


def test_with_dropped_and_added_columns(db: Session) -> None:
    db.run("""
        CREATE TABLE t AS SELECT 'x' AS gone, g AS a, 'y' AS going, g % 9 AS b FROM generate_series(1, 900) g;
        ALTER TABLE t DROP gone;
        CREATE INDEX ON t USING opencl (b, a);
        ALTER TABLE t DROP going, ADD c int DEFAULT 5;
        INSERT INTO t VALUES (901, 1, 6)""")
    check_scan(db, "SELECT *, t FROM t WHERE b = 1")
    db.run("CREATE INDEX ON t USING opencl (c)")
    check_scan(db, "SELECT * FROM t WHERE c = 5", may_skip=True)
