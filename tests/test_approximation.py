"""device_bits: the device keeps the high bits, the index settles the rest, and every answer stays exact."""

import pytest

from tests.support.oracle import assert_same, check_aggregate, check_device, check_scan, expected, on_device
from tests.support.plans import AGGREGATE, SCAN, explain
from tests.support.readings import READINGS, create_readings, insert_readings
from tests.support.session import Session

COUNT = "SELECT count(*) FROM readings WHERE wide > 1234567890123456789 AND level BETWEEN -5000.5 AND 7000.25"
QUERIES = {
    COUNT: AGGREGATE,
    "SELECT id FROM readings WHERE price < 77.77 OR taken >= '2024-12-22 10:11:12+00'": SCAN,
    "SELECT id FROM readings WHERE wide IN (hashint8extended(5, 1), hashint8extended(19999, 1), 3)": SCAN,
    "SELECT count(*) FROM readings WHERE NOT (price > 5000.01) AND sensor <> 'sensor 42'": AGGREGATE,
    "SELECT sensor, sum(price), min(wide), max(taken) FROM readings WHERE level < 123.4 GROUP BY sensor": AGGREGATE,
}
SKEWED = {
    "an outlier": "CASE WHEN g = 777 THEN 9e18 ELSE abs(hashint4(g) % 1000000) END::bigint",
    "two outliers": "CASE g WHEN 1 THEN -1e300 WHEN 2 THEN 'NaN' ELSE 1 + abs(hashint4(g)) / 1e12::float8 END",
    "a heavy tail": "(1e6 / ((1 + abs(hashint4(g) % 1000000)) / 1e6::float8) ^ 2)::bigint",
    "prices": "(100 / ((1 + abs(hashint4(g) % 1000000)) / 1e6))::numeric(14, 2)",
}


def resident_bits(session: Session, index: str = "readings_cl") -> dict[str, int]:
    return dict(session.rows(f"SELECT column_name, device_bits FROM cl_index_info('{index}')"))


def test_every_number_of_bits_is_exact_with_no_rebuild(db: Session) -> None:
    create_readings(db)
    answers = {sql: expected(db, sql) for sql in QUERIES}
    file = db.value("SELECT pg_relation_filenode('readings_cl')")
    for bits in range(1, 65):
        db.run(f"ALTER INDEX readings_cl SET (device_bits = {bits})")
        for sql, provider in QUERIES.items():
            assert explain(db, sql).all(provider), (bits, sql)
            with on_device(db):
                assert_same(db.answer(sql), answers[sql])
    assert db.value("SELECT pg_relation_filenode('readings_cl')") == file


@pytest.mark.parametrize("bits", [1, 6, 13])
def test_answers_stay_exact_as_the_table_changes(db: Session, bits: int) -> None:
    create_readings(db, bits)
    for step in (
        insert_readings(READINGS + 1, READINGS + 700),
        "UPDATE readings SET level = -level, price = price + 0.01 WHERE id % 9 = 0",
        "DELETE FROM readings WHERE id % 7 = 0",
        "VACUUM readings",
        "SELECT cl_compact('readings_cl')",
    ):
        db.run(step)
        for sql in QUERIES:
            check_device(db, sql)
    call = "SELECT * FROM cl_select_between(NULL::readings, 'price', 10.01, 99.99)"
    check_device(db, call, "SELECT * FROM readings WHERE price BETWEEN 10.01 AND 99.99")


def test_a_count_is_refined_without_the_heap(db: Session) -> None:
    create_readings(db, 5)
    scan = check_aggregate(db, COUNT).one(SCAN)
    assert scan["Bits Resident"] == 5
    assert 0 < scan["Rows Refined"] <= scan["Rows Undecided"] < scan["Rows Decided"]
    assert scan["Rows Decided"] + scan["Rows Undecided"] == READINGS
    assert (scan["Heap Fetches"], scan["Rows Rechecked"]) == (0, 0)


def test_explain_says_nothing_of_bits_when_all_are_resident(db: Session) -> None:
    create_readings(db)
    assert "Bits Resident" not in check_aggregate(db, COUNT).one(SCAN)


def test_a_prepared_statement_follows_alter_index(db: Session) -> None:
    create_readings(db, 4)
    db.run(f"PREPARE q AS {COUNT}")
    for change, bits in (("SET (device_bits = 4)", 4), ("SET (device_bits = 9)", 9), ("RESET (device_bits)", None)):
        db.run(f"ALTER INDEX readings_cl {change}")
        assert check_aggregate(db, "EXECUTE q").one(SCAN).get("Bits Resident") == bits


def test_a_columns_parameter_wins_over_the_indexs(db: Session) -> None:
    create_readings(db)
    db.run("""
        DROP INDEX readings_cl;
        CREATE INDEX readings_cl ON readings USING opencl
            (wide opencl_ops (device_bits = 20), level, taken opencl_ops (device_bits = 3)) WITH (device_bits = 7)""")
    for step, level in (
        ("SELECT", 7),
        ("ALTER INDEX readings_cl SET (device_bits = 11)", 11),
        ("REINDEX TABLE readings", 11),
    ):
        db.run(step)
        assert resident_bits(db) == {"wide": 20, "level": level, "taken": 3}
        assert check_aggregate(db, COUNT).one(SCAN)["Bits Resident"] == level


def test_a_column_takes_no_more_bits_than_it_has(db: Session) -> None:
    create_readings(db, 40)
    for column in db.records("SELECT * FROM cl_index_info('readings_cl')"):
        assert column["device_bits"] == min(40, column["bits"]), column


@pytest.mark.parametrize("value", ["0", "65", "-1", "'many'"])
def test_bits_out_of_range_are_refused(db: Session, value: str) -> None:
    db.run("CREATE TABLE t (a int); CREATE INDEX t_cl ON t USING opencl (a)")
    for sql in (
        f"CREATE INDEX ON t USING opencl (a) WITH (device_bits = {value})",
        f"CREATE INDEX ON t USING opencl (a opencl_ops (device_bits = {value}))",
        f"ALTER INDEX t_cl SET (device_bits = {value})",
    ):
        assert db.error(sql).sqlstate == "22023", sql


def test_device_memory_shrinks_in_proportion(fresh: Session) -> None:
    rows = 200_000
    fresh.run_each(
        f"CREATE TABLE t AS SELECT hashint8extended(g, 1) AS a FROM generate_series(1, {rows}) g",
        "CREATE INDEX t_cl ON t USING opencl (a)",
    )
    for bits in (64, 47, 32, 16, 11, 8, 3, 1):
        fresh.run(f"ALTER INDEX t_cl SET (device_bits = {bits})")
        share = pytest.approx(rows * bits / 8, rel=0.05, abs=8192)
        assert fresh.value("SELECT device_bytes FROM cl_index_info('t_cl')") == share, bits
        fresh.run("SELECT cl_release_context()")
        assert fresh.value("SELECT cl_prewarm('t_cl')") == share, bits
        assert fresh.context()["bytes_resident"] == share, bits


@pytest.mark.parametrize("values", SKEWED.values(), ids=SKEWED.keys())
def test_skew_leaves_few_rows_undecided(db: Session, values: str) -> None:
    """Eight bits make 256 buckets, so a bound should leave about 0.4% of the rows undecided."""
    rows = 50_000
    db.run_each(
        f"CREATE TABLE t AS SELECT {values} AS a FROM generate_series(1, {rows}) g",
        "CREATE INDEX ON t USING opencl (a) WITH (device_bits = 8)",
        "VACUUM ANALYZE t",
    )
    quantiles = (
        "SELECT unnest(percentile_disc('{0.02, 0.3, 0.5, 0.9, 0.99}'::float8[]) WITHIN GROUP (ORDER BY a)) FROM t"
    )
    for (bound,) in expected(db, quantiles).rows:
        for plan in (
            check_aggregate(db, f"SELECT count(*) FROM t WHERE a < '{bound}'"),
            check_scan(db, f"SELECT a FROM t WHERE a = '{bound}'"),
        ):
            assert plan.one(SCAN)["Bits Resident"] == 8
            assert plan.one(SCAN)["Rows Undecided"] < rows / 50, bound


def test_a_segment_that_needs_no_chunk_beside_streamed_ones(db: Session) -> None:
    """The lone row in the tail is all constants, so its run is answered before it has been read."""
    db.run_each(
        "CREATE TABLE t AS SELECT g AS id, g * 7 AS v FROM generate_series(1, 900) g",
        "CREATE INDEX ON t USING opencl (id, v) WITH (device_bits = 1)",
        "VACUUM ANALYZE t",
        "INSERT INTO t VALUES (901, 5)",
    )
    assert check_aggregate(db, "SELECT id, sum(v) FROM t GROUP BY id").one(SCAN)["Bytes Streamed"] > 0
