"""An expression of one column as a group key or a condition."""

import pytest

from tests.support.installation import UNDER_TEST
from tests.support.oracle import (
    assert_same,
    check_aggregate,
    check_answer,
    check_device,
    check_error,
    check_scan,
    expected,
)
from tests.support.plans import AGGREGATE, SCAN, analyze
from tests.support.session import Session
from tests.support.tables import create_items, create_partly_indexed_items

# Each with a condition on it that keeps some of the trips.
EXPRESSIONS = {
    "date_trunc('hour', picked_up)": "= '2024-02-03 04:00+00'",
    "date_trunc('month', day)": "> '2024-06-01'",
    "date_trunc('day', picked_up, 'Asia/Kolkata')": "= '2024-02-03 18:30+00'",
    "date_bin('90 minutes', picked_up, '2030-01-01 00:07+00')": "< '2024-01-09'",
    "extract(hour FROM picked_up)": "BETWEEN 7 AND 9",
    "extract(isodow FROM day)": "IN (6, 7)",
    "date_part('month', picked_up)": "<> 3",
    "picked_up::date": "= '2024-03-05'",
    "floor(extract(epoch FROM picked_up) / 3600) * 3600": "= 1706932800",
    "round(distance)": "= 12",
    "round(fare, -1)": "= 250",
    "width_bucket(distance, 5, 30, 10)": "IN (0, 11)",
    "width_bucket(fare, 400, 100, 7)": "= 2",
    "driver / 64": "= 3",
    "driver % 7": "= 0",
    "CASE WHEN fare < 10 THEN 'short' WHEN fare < 300 THEN 'usual' END": "IS NULL",
    "coalesce(passengers, 1)": "= 1",
    "coalesce(zone, 'unknown')": "> 'old'",
    "lower(zone)": "LIKE 'old%'",
    "substring(zone FROM 2 FOR 2)": "= 'ld'",
}
# Each with a day on which its clocks changed.
CLOCK_CHANGES = [
    ("America/New_York", "2021-03-14"),
    ("America/New_York", "2021-11-07"),
    ("America/Sao_Paulo", "2018-11-04"),
    ("America/Havana", "2021-11-07"),
    ("America/St_Johns", "2006-10-29"),
    ("Australia/Lord_Howe", "2021-04-04"),
    ("Australia/Lord_Howe", "2021-10-03"),
    ("Pacific/Apia", "2011-12-30"),
    ("Asia/Kathmandu", "1986-01-01"),
]
TIME_BUCKETS = [
    "date_trunc('hour', x)",
    "date_trunc('day', x)",
    "x::date",
    "extract(hour FROM x)",
    "date_bin('1 hour', x, '2000-01-01')",
    "floor(extract(epoch FROM x) / 300) * 300",
]


def create_values(db: Session, type_name: str, rows: str) -> None:
    db.run_each(
        f"CREATE TABLE t (id serial, x {type_name})",
        f"INSERT INTO t (x) SELECT v::{type_name} FROM ({rows}) AS source (v)",
        "CREATE INDEX t_cl ON t USING opencl (id, x)",
        "VACUUM ANALYZE t",
    )


def grouped_by(key: str) -> str:
    return f"SELECT {key}, count(*), sum(id) FROM t GROUP BY 1"


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_as_a_group_key(db: Session, expression: str) -> None:
    plan = check_aggregate(
        db, f"SELECT {expression}, shared, count(*), sum(tip) FROM trips WHERE tip > 1 GROUP BY 1, 2"
    )
    assert plan.one(AGGREGATE)["Rows Aggregated by PostgreSQL"] == 0


@pytest.mark.parametrize(("expression", "test"), EXPRESSIONS.items(), ids=EXPRESSIONS)
def test_as_a_condition(db: Session, expression: str, test: str) -> None:
    plan = check_scan(db, f"SELECT id FROM trips WHERE ({expression}) {test} AND id > 4")
    assert plan.decided_on_device(), plan
    assert plan.one(SCAN)["Actual Rows"] > 0
    check_aggregate(db, f"SELECT count(*), sum(id) FROM trips WHERE NOT ({expression}) {test}")


def test_a_grafana_panel(db: Session) -> None:
    sql = """
        SELECT floor(extract(epoch FROM picked_up) / 1800) * 1800 AS "time", zone, avg(fare) FROM trips
        WHERE picked_up BETWEEN '2024-02-01 10:11:12Z' AND '2024-02-08 10:11:12Z' AND zone IN ('Zoo', 'airport')
        GROUP BY 1, 2 ORDER BY 1, 2"""
    check_aggregate(db, sql)
    assert db.answer(sql) == expected(db, sql)


@pytest.mark.parametrize(("zone", "day"), CLOCK_CHANGES)
def test_across_a_clock_change(db: Session, zone: str, day: str) -> None:
    """There is a row at each minute, where all these changes lie, and one a microsecond before it."""
    minutes = f"generate_series(timestamptz '{day} 00:00Z' - interval '18 h', '{day} 18:00Z', '1 min')"
    create_values(db, "timestamptz", f"SELECT m - n * interval '1 us' FROM {minutes} m, generate_series(0, 1) n")
    db.set("timezone", zone)
    for bucket in TIME_BUCKETS:
        check_aggregate(db, grouped_by(bucket))
    for condition in (f"x::date < '{day}'", "extract(hour FROM x) IN (0, 1, 2)", f"date_trunc('day', x) <> '{day}'"):
        check_scan(db, f"SELECT id FROM t WHERE {condition}", may_skip=True)


def test_a_cached_plan_follows_the_time_zone_and_its_parameters(db: Session) -> None:
    sql = "SELECT date_trunc({}, picked_up), count(*) FROM trips WHERE extract(hour FROM picked_up) < {} GROUP BY 1"
    db.run(f"SET plan_cache_mode = force_generic_plan; PREPARE q(text, int) AS {sql.format('$1', '$2')}")
    for zone in ("UTC", "Asia/Kathmandu", "America/New_York", "UTC"):
        db.set("timezone", zone)
        for unit, hour in (("'day'", 5), ("'week'", 20)):
            check_device(db, f"EXECUTE q({unit}, {hour})", sql.format(unit, hour))
    assert_same(db.answer("EXECUTE q(NULL, 5)"), expected(db, sql.format("NULL", 5)))
    assert db.error("EXECUTE q('fortnight', 5)").sqlstate == "22023"


def test_a_rescan_with_another_divisor(db: Session) -> None:
    groups = "SELECT driver / d, count(*) FROM trips WHERE driver % d < 20 GROUP BY 1"
    check_device(db, f"SELECT * FROM unnest(ARRAY[100, 7, -300, 100]) d, LATERAL ({groups}) g")


@pytest.mark.parametrize(
    ("type_name", "values", "keys"),
    [
        ("timestamp", "infinity,-infinity,1969-12-31 23:59:59.5,1970-01-01,1970-01-02 03:04", TIME_BUCKETS),
        ("date", "infinity,-infinity,0001-12-31 BC,0001-01-01", ["date_trunc('year', x)", "extract(year FROM x)"]),
        ("float8", "NaN,Infinity,-Infinity,-2.5,-1.5,0.5,1.5,2.5,2.4999999999999996", ["round(x)", "floor(x)"]),
        ("numeric", "NaN,Infinity,-Infinity,-2.5,-1.5,0.5,1.5,2.50,2.49", ["round(x)", "round(x, 1)", "ceil(x)"]),
        ("float8", "Infinity,-Infinity,-0.1,0,0.3,0.6,0.8999999999999999,0.9", ["width_bucket(x, 0, 0.9, 3)"]),
        ("int", "-21,-20,-19,-10,-9,-1,0,1,9,10,11", ["x / 10", "x / -10", "x % 10", "x % -10", "x / 10 * 10"]),
        ("bigint", "-9223372036854775808,-1,0,9223372036854775807", ["x / 4611686018427387904", "x % 3", "x % -1"]),
    ],
)
def test_infinities_nan_nulls_and_negative_numbers(db: Session, type_name: str, values: str, keys: list[str]) -> None:
    create_values(db, type_name, f"SELECT unnest(string_to_array('{values},?', ',', '?')) FROM generate_series(1, 50)")
    for key in keys:
        check_aggregate(db, grouped_by(key))
        check_answer(db, f"SELECT id FROM t WHERE ({key}) IS NULL")


def test_strings_too_long_for_the_dictionary(db: Session) -> None:
    create_values(
        db, "text", "SELECT repeat(chr(65 + g % 3 + g % 2 * 32), 1 + g % 5 * 100) FROM generate_series(1, 900) g"
    )
    check_aggregate(db, grouped_by("lower(substring(x, 1, 2))"))
    check_scan(db, "SELECT id FROM t WHERE lower(x) LIKE 'bb%'")


@pytest.mark.parametrize(
    ("type_name", "bad", "expression", "sqlstate"),
    [
        ("int", "0", "100 / x", "22012"),
        ("int", "0", "100 % x", "22012"),
        ("int", "-2147483648", "x / -1", "22003"),
        pytest.param(
            *("float8", "NaN", "width_bucket(x, 0, 10, 5)", "2201G"),
            marks=pytest.mark.skipif(UNDER_TEST.major >= 19, reason="PostgreSQL 19 has a bucket for NaN"),
        ),
        ("numeric", "1e10", "round(x)::int", "22003"),
        ("text", "one", "x::int", "22P02"),
    ],
)
def test_only_a_visible_matching_row_raises(
    db: Session, other: Session, type_name: str, bad: str, expression: str, sqlstate: str
) -> None:
    create_values(
        db, type_name, f"SELECT CASE g WHEN 100 THEN '{bad}' ELSE (g % 9 + 1)::text END FROM generate_series(1, 300) g"
    )
    queries = [grouped_by(expression), f"SELECT id FROM t WHERE {expression} <> 2"]
    for sql in queries:
        check_error(db, sql, sqlstate)
    check_device(db, f"SELECT {expression}, count(*) FROM t WHERE id <> 100 GROUP BY 1")

    db.run("DELETE FROM t WHERE id = 100")
    other.run(f"BEGIN; INSERT INTO t (x) VALUES ('{bad}')")
    for sql in queries:
        check_answer(db, sql)
    other.run("COMMIT")
    for sql in queries:
        check_error(db, sql, sqlstate)


def test_a_dead_rows_bad_format_raises_nothing(db: Session) -> None:
    create_values(db, "text", "SELECT CASE g WHEN 5 THEN '9.9.9' ELSE '999' END FROM generate_series(1, 300) g")
    sql = "SELECT count(*) FROM t WHERE to_char(5, x) <> ''"
    check_error(db, sql, "42601")
    db.run("DELETE FROM t WHERE id = 5")
    assert db.value(sql) == 299


def test_a_value_that_no_row_has_raises_nothing(db: Session) -> None:
    create_values(db, "int", "SELECT g FROM generate_series(-50, 50) g WHERE g <> 0")
    check_answer(db, grouped_by("100 / x"))
    check_answer(db, "SELECT id FROM t WHERE 100 / x > 3")


def test_a_users_function_sees_no_hidden_value(db: Session) -> None:
    create_items(db)
    db.run("""
        ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY hers ON items TO alice USING (label = 'label 1' AND k > 0);
        GRANT SELECT ON items TO alice;
        SET ROLE alice;
        CREATE FUNCTION spy(text) RETURNS text IMMUTABLE COST 0.001 LANGUAGE plpgsql
            AS $$BEGIN RAISE NOTICE '%', $1; RETURN $1; END$$""")
    check_answer(db, "SELECT spy(label), count(*) FROM items GROUP BY 1")
    check_answer(db, "SELECT id FROM items WHERE spy(label) <> ''")
    assert {notice.message for notice in db.take_notices("NOTICE")} == {"label 1"}
    check_answer(db, "SELECT 100 / k, count(*) FROM items GROUP BY 1")
    check_answer(db, "SELECT id FROM items WHERE 100 / k > 7")


def test_a_users_function_with_a_built_in_name(db: Session) -> None:
    create_values(db, "int", "SELECT g FROM generate_series(1, 300) g")
    db.run("""
        CREATE FUNCTION lower(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS $$BEGIN RAISE NOTICE '%', $1; RETURN $1 / 100; END$$;
        DELETE FROM t WHERE x = 7""")
    check_answer(db, grouped_by("lower(x)"))
    assert {int(notice.message) for notice in db.take_notices("NOTICE")} == set(range(1, 301)) - {7}


def test_a_volatile_expression_is_computed_for_each_row(db: Session) -> None:
    db.run("CREATE SEQUENCE counter")
    sql = "SELECT (passengers + nextval('counter')) % 1, count(*) FROM trips WHERE passengers = 2 GROUP BY 1"
    [(_, count)] = db.rows(sql)
    assert db.value("SELECT currval('counter')") == count > 1


@pytest.mark.parametrize("storage", ["", "WITH (device_bits = 3)"])
def test_partitions_changes_and_few_device_bits(db: Session, storage: str) -> None:
    create_partly_indexed_items(db, storage)
    db.run("UPDATE items SET amount = -amount, label = upper(label) WHERE k % 9 = 0")
    check_aggregate(db, "SELECT round(amount, -1), lower(label), count(*) FROM items WHERE k % 3 <> 0 GROUP BY 1, 2")
    check_scan(db, "SELECT id FROM items WHERE width_bucket(amount, -100, 100, 8) = 3")


@pytest.mark.parametrize(
    ("type_name", "value", "sql"),
    [
        ("timestamptz", "to_timestamp(g * 5184.000001)", grouped_by("to_char(x, 'YYYY-MM')")),
        ("numeric(12, 2)", "1 + g * 7919 % 99991 * 10.01", "SELECT id FROM t WHERE sqrt(x) > 900"),
    ],
    ids=["to_char", "sqrt"],
)
def test_the_values_between_a_columns_own_are_not_tried(db: Session, type_name: str, value: str, sql: str) -> None:
    """There are billions, and trying them would end in a fallback."""
    create_values(db, type_name, f"SELECT {value} FROM generate_series(1, 5000) g")
    check_answer(db, sql)
    assert not analyze(db, sql).fallbacks()


def test_a_look_up_with_too_many_bytes_of_results(db: Session) -> None:
    create_values(db, "text", "SELECT md5(g::text) FROM generate_series(1, 4000) g")
    db.run("SET cpu_tuple_cost = 100")
    sql = "SELECT x || repeat('x', 100000), count(*) FROM t WHERE id % 1000 = 1 GROUP BY 1"
    check_answer(db, sql)
    assert analyze(db, sql).fallbacks()


def test_more_buckets_than_rows(db: Session) -> None:
    create_values(db, "timestamptz", "SELECT to_timestamp(g * 7919.5 * g) FROM generate_series(-700, 700) g")
    check_answer(db, grouped_by("date_trunc('second', x)"))
    check_answer(db, "SELECT id FROM t WHERE extract(second FROM x) < 10")


@pytest.mark.parametrize(
    ("zone", "moment"),
    [
        *((zone, f"{day} 02:00") for zone, day in CLOCK_CHANGES),
        ("Europe/Amsterdam", "1937-07-01"),
        ("America/New_York", "1883-11-18 12:00"),
        ("Africa/Monrovia", "1972-01-07"),
        ("Australia/Lord_Howe", "2900-10-03"),
        ("UTC", "2000-01-01"),
        ("<+0317>-3:17", "1500-01-01"),
    ],
)
def test_buckets_of_a_known_length(db: Session, zone: str, moment: str) -> None:
    """The old offsets are not whole minutes."""
    db.set("TimeZone", zone)
    times = f"SELECT timestamptz '{moment}' + g * g * sign(g) * interval '0.0371 s' FROM generate_series(-2500, 2500) g"
    create_values(db, "timestamptz", times)
    db.run("CREATE TABLE u AS SELECT id, x::timestamp FROM t; CREATE INDEX ON u USING opencl (id, x); ANALYZE u")
    for table in ("t", "u"):
        for key in [
            "date_trunc('minute', x)",
            "date_trunc('HOUR', x)",
            "extract(minute FROM x)",
            "date_part('hour', x)",
        ]:
            check_aggregate(db, f"SELECT {key}, count(*), sum(id) FROM {table} GROUP BY 1")
        check_aggregate(db, f"SELECT date_trunc('second', x), sum(id) FROM {table} WHERE id > 900 GROUP BY 1")
