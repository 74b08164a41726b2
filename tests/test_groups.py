"""GROUP BY on the device."""

import pytest

from tests.generator.data.kinds import PRELUDE
from tests.support.oracle import check_aggregate, check_answer, on_device
from tests.support.plans import AGGREGATE, explain
from tests.support.session import Session


@pytest.mark.parametrize(
    "keys",
    [
        *["id", "day", "picked_up", "passengers", "distance", "fare", "zone", "paid_by", "shared"],
        "zone, shared",
        "day, paid_by, passengers",
        "zone, paid_by, shared, passengers",
        "picked_up, distance, fare, id",
    ],
)
def test_up_to_four_keys_with_null_groups(db: Session, keys: str) -> None:
    check_aggregate(db, f"SELECT {keys}, count(*), sum(tip) FROM trips WHERE driver < 300 GROUP BY {keys}")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM trips GROUP BY zone, paid_by, shared, passengers, day",
        "SELECT driver % 10, count(*) FROM trips GROUP BY 1",
        "SELECT zone FROM trips WHERE tip > 1 GROUP BY zone",
        "SELECT DISTINCT zone, shared FROM trips WHERE tip > 1",
        "SELECT zone, count(*) FROM trips WHERE zone = 'Zoo' GROUP BY zone, zone",
        'SELECT zone COLLATE "en-x-icu", min(zone COLLATE "en-x-icu") FROM trips GROUP BY 1',
        'SELECT min(zone COLLATE "en-x-icu"), max(zone COLLATE "en-x-icu") FROM trips WHERE tip > 1',
    ],
)
def test_other_groupings_are_right_by_any_plan(db: Session, sql: str) -> None:
    assert check_answer(db, sql).rows


def test_a_column_that_depends_on_the_primary_key(db: Session) -> None:
    db.run("""
        CREATE TABLE t AS SELECT g AS id, g % 7 AS k, 'n' || g AS name FROM generate_series(1, 500) g;
        ALTER TABLE t ADD PRIMARY KEY (id);
        CREATE INDEX ON t USING opencl (id, k)""")
    assert check_answer(db, "SELECT id, name, k, sum(k) FROM t WHERE k > 2 GROUP BY id").rows


def test_a_million_groups_where_few_were_expected(db: Session) -> None:
    db.run("""
        CREATE TABLE t AS SELECT g % 1000000 AS k, g % 10 AS v FROM generate_series(1, 1100000) g;
        ALTER TABLE t ALTER k SET (n_distinct = 10);
        CREATE INDEX ON t USING opencl (k, v)""")
    db.run("VACUUM ANALYZE t")
    groups = "SELECT k, count(*) AS n, sum(v) AS total FROM t GROUP BY k"
    sql = f"SELECT count(*), sum(n), sum(hashtext(concat_ws(' ', k, n, total))) FROM ({groups}) g"
    assert explain(db, sql).all(AGGREGATE)
    with on_device(db):
        assert check_answer(db, sql).rows[0][:2] == ("1000000", "1100000")


@pytest.mark.parametrize(
    ("declaration", "spellings", "another"),
    [
        ("numeric", ["1", "1.0", "1.00"], "2"),
        ("float8", ["-0", "0"], "1"),
        ("real", ["NaN", "-NaN"], "1"),
        ("bpchar", ["a", "a ", "a  "], "b"),
        ("text COLLATE caseless", ["abc", "ABC", "Abc"], "b"),
        ("interval", ["1 mon", "30 days", "720:00:00"], "1 day"),
    ],
)
def test_equal_values_form_one_group(db: Session, declaration: str, spellings: list[str], another: str) -> None:
    db.run_each(*PRELUDE, f"CREATE TABLE t (v {declaration})")
    rows = ", ".join(f"('{value}')" for value in [*spellings, another])
    db.run_each(f"INSERT INTO t VALUES {rows}", "CREATE INDEX ON t USING opencl (v)")
    for spelling in spellings:
        db.run_each("VACUUM t", f"INSERT INTO t VALUES ('{spelling}')")

    sql = "SELECT v, count(*) FROM t GROUP BY v ORDER BY 2"
    assert explain(db, sql).all(AGGREGATE)
    with on_device(db):
        [single, (key, count)] = db.answer(sql).rows
    assert single == (another, "1")
    assert key in spellings
    assert int(count) == 2 * len(spellings)


def test_a_key_is_never_spelled_as_only_a_deleted_row_was(db: Session) -> None:
    db.run("""
        CREATE TABLE t (id int, v numeric);
        INSERT INTO t VALUES (1, 1.000), (2, 1.0), (3, 1), (4, 2);
        CREATE INDEX ON t USING opencl (id, v);
        DELETE FROM t WHERE id = 1""")
    check_aggregate(db, "SELECT v, min(v), max(v), sum(v) FROM t WHERE id <> 3 GROUP BY v")
