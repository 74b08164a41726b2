"""count(DISTINCT x) on the device."""

import pytest

from tests.support.oracle import check_aggregate, check_answer, check_device
from tests.support.plans import AGGREGATE
from tests.support.session import Session
from tests.support.tables import create_items, create_partly_indexed_items

COUNTS = "SELECT label, count(DISTINCT k), count(*), sum(amount) FROM items WHERE id > 3 GROUP BY label"


@pytest.mark.parametrize("column", ["driver", "passengers", "distance", "fare", "day", "zone", "paid_by", "shared"])
def test_each_kind_of_column(db: Session, column: str) -> None:
    plan = check_aggregate(db, f"SELECT count(DISTINCT {column}) FROM trips WHERE tip > 2")
    assert plan.one(AGGREGATE)["Rows Aggregated by PostgreSQL"] == 0
    check_aggregate(db, f"SELECT passengers, count(DISTINCT {column}), count({column}), avg(tip) FROM trips GROUP BY 1")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT zone, count(DISTINCT driver), count(DISTINCT passengers), max(fare) FROM trips GROUP BY zone",
        "SELECT zone, count(DISTINCT driver) FILTER (WHERE fare > 480), count(DISTINCT driver) FROM trips GROUP BY 1",
        "SELECT date_trunc('month', picked_up), count(DISTINCT lower(substring(zone, 1, 3))) FROM trips GROUP BY 1",
        "SELECT driver FROM trips WHERE tip > 15 GROUP BY driver HAVING count(DISTINCT zone) < 7",
        "SELECT driver, count(DISTINCT fare) FROM trips GROUP BY driver ORDER BY 2, 1 LIMIT 5",
    ],
)
def test_beside_other_features(db: Session, sql: str) -> None:
    check_aggregate(db, sql)


def test_no_rows_and_only_nulls(db: Session) -> None:
    for condition in ("fare > 499 AND fare * 2 < 3", "passengers IS NULL"):
        sql = f"SELECT count(DISTINCT passengers) FROM trips WHERE {condition}"
        check_aggregate(db, sql, may_skip=True)
        assert db.value(sql) == 0


def test_other_distinct_aggregates_keep_their_meaning(db: Session) -> None:
    check_answer(db, "SELECT zone, sum(DISTINCT driver), avg(DISTINCT tip), count(DISTINCT tip) FROM trips GROUP BY 1")
    check_answer(db, "SELECT count(DISTINCT (zone, shared)) FROM trips WHERE tip > 1")


@pytest.mark.parametrize(
    ("type_name", "values", "count"),
    [
        ("numeric", "1,1.0,1.00,NaN,NaN,1e40,10e39", 3),
        ("float8", "0,-0,NaN,-NaN,Infinity", 3),
        ("interval", "1 day,24 hours,1 mon,30 days", 2),
        ("bpchar", "a,a ,A", 2),
        ("text COLLATE caseless", "a,A,b", 2),
        ("text", f"{'x' * 300},{'x' * 301},x", 3),
    ],
    ids=["numeric", "float8", "interval", "bpchar", "caseless", "long"],
)
def test_equal_values_count_once(db: Session, type_name: str, values: str, count: int) -> None:
    rows = f"SELECT unnest(string_to_array('{values}', ','))::{type_name} AS x FROM generate_series(1, 100)"
    db.run_each(
        "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
        f"CREATE TABLE t AS {rows}; CREATE INDEX ON t USING opencl (x); INSERT INTO t {rows}",
        "VACUUM ANALYZE t",
    )
    check_aggregate(db, "SELECT count(DISTINCT x) FROM t")
    assert db.value("SELECT count(DISTINCT x) FROM t") == count


def test_dead_rows_and_few_device_bits(db: Session, other: Session) -> None:
    create_items(db)
    db.run("DELETE FROM items WHERE k < 20")
    other.run("BEGIN; INSERT INTO items (id, k, label) VALUES (9, 1000, 'label 1')")
    check_aggregate(db, COUNTS)
    other.run("COMMIT")
    db.run("ALTER INDEX items_cl SET (device_bits = 2)")
    check_aggregate(db, COUNTS)


def test_a_value_in_several_partitions_counts_once(db: Session) -> None:
    create_partly_indexed_items(db)
    check_aggregate(db, COUNTS)


def test_rescans(db: Session) -> None:
    check_device(
        db, "SELECT n, (SELECT count(DISTINCT day) FROM trips WHERE driver < n) FROM unnest('{9,2,9}'::int[]) n"
    )


def test_more_pairs_than_fit_the_memory_limit(db: Session) -> None:
    db.set("opencl.memory_limit", "1MB")
    plan = check_aggregate(db, "SELECT driver, count(DISTINCT id) FROM trips GROUP BY driver")
    assert plan.one(AGGREGATE)["Passes"] > 2
