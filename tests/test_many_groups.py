"""Any number of groups: tables that overflow, several passes, and groups that are kept in a file."""

import pytest

from tests.support.oracle import assert_same, check_aggregate, check_answer, check_error, expected, on_device
from tests.support.plans import AGGREGATE, analyze
from tests.support.processes import private_kilobytes
from tests.support.sales import (
    BUYERS,
    LEAST_MEMORY,
    SALES_INDEX,
    add_undecided_sales,
    check_groups,
    check_narrowed,
    check_nested,
    check_order,
    create_sales,
    insert_sales,
    sales_columns,
)
from tests.support.session import Session

PAIRS = "SELECT buyer, shop, count(*), sum(price), max(weight) FROM sales GROUP BY buyer, shop"
LIMITS = pytest.mark.parametrize("limit", ["0", "1MB"], ids=["ample", "least"])


def create_keys(session: Session, key: str, rows: int, n_distinct: int) -> None:
    """Creates a table `t`, and makes the planner believe that `k` has `n_distinct` values."""
    session.run_each(
        f"""CREATE TABLE t AS SELECT ({key})::bigint * 1000003 AS k, g % 10 AS v FROM generate_series(1, {rows}) g;
            ALTER TABLE t ALTER k SET (n_distinct = {n_distinct});
            CREATE INDEX ON t USING opencl (k, v)""",
        "VACUUM ANALYZE t",
    )


def test_groups_beyond_the_memory_limit_take_several_passes(db: Session) -> None:
    create_sales(db)
    ample = check_groups(db, PAIRS)
    with db.settings(LEAST_MEMORY):
        tight = check_groups(db, PAIRS)
    assert ample.get("Passes", 1) <= 2
    assert tight["Passes"] > 2
    assert tight["Buffer Bytes"] <= 2**20 / 8
    assert tight["Rows Aggregated by PostgreSQL"] == 0


@LIMITS
def test_sixteen_keys(db: Session, limit: str) -> None:
    create_sales(db, 4000)
    db.set("opencl.memory_limit", limit)
    keys = ", ".join(["buyer", "shop", "units", "price", "code", *(f"id % {n}" for n in range(2, 13))])
    check_narrowed(db, f"SELECT {keys}, sum(weight) FROM sales GROUP BY {keys} HAVING sum(weight) > 250", 100)
    assert check_answer(db, f"SELECT count(*) FROM sales GROUP BY {keys}, id % 13").rows


@pytest.mark.parametrize(
    ("key", "n_distinct", "passes"),
    [("g", 10, 2), ("g", -1, 2), ("g % 5", -1, 1), ("CASE WHEN g % 2 = 0 THEN 7 ELSE g END", 2, 2)],
    ids=["underestimated", "known", "overestimated", "skewed"],
)
def test_one_overflow_is_enough_to_find_the_size(db: Session, key: str, n_distinct: int, passes: int) -> None:
    create_keys(db, key, 50_000, n_distinct)
    node = check_narrowed(db, "SELECT k, count(*), sum(v) FROM t GROUP BY k HAVING count(*) > 1 OR k < 9000000", 9)
    assert node.get("Passes", 1) <= passes
    # The first attempt is modest, whatever the planner expects.
    assert passes > 1 or node.get("Buffer Bytes", 0) < 4 * 2**20


def test_skew_in_several_passes(db: Session) -> None:
    create_keys(db, "CASE WHEN g % 4 > 0 THEN g % 3 ELSE g END", 40_000, 3)
    db.set("opencl.memory_limit", "1MB")
    assert check_groups(db, "SELECT k, count(*), sum(v), count(DISTINCT v) FROM t GROUP BY k")["Passes"] > 2


def test_too_many_passes_are_left_to_postgresql(db: Session) -> None:
    create_keys(db, "g", 100_000, 10)
    db.set("opencl.memory_limit", "1MB")
    sums = " + ".join(f"sum(k * {n}::numeric)" for n in range(2, 14))
    sql = f"SELECT k FROM t GROUP BY k HAVING {sums} < 900000000"
    assert check_answer(db, sql).rows
    assert analyze(db, sql).fallbacks()


@LIMITS
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT buyer, count(*), sum(price), min(units) FROM sales GROUP BY buyer",
        "SELECT code, count(*), sum(units) FROM sales GROUP BY code",
        "SELECT price, shop, count(*) FROM sales GROUP BY price, shop",
        "SELECT buyer, count(DISTINCT code), count(DISTINCT shop), sum(DISTINCT units) FROM sales GROUP BY buyer",
        "SELECT shop, count(DISTINCT buyer), count(DISTINCT price), sum(price) FROM sales GROUP BY shop",
        "SELECT count(DISTINCT buyer), count(DISTINCT code), avg(DISTINCT units) FROM sales",
    ],
)
def test_undecided_rows_join_their_groups_and_sets(db: Session, sql: str, limit: str) -> None:
    create_sales(db)
    add_undecided_sales(db)
    db.set("opencl.memory_limit", limit)
    assert 0 < check_groups(db, sql)["Rows Aggregated by PostgreSQL"] < 50


def test_an_overflow_in_one_of_many_groups_is_postgresqls_error(db: Session) -> None:
    create_sales(db)
    db.run_each("INSERT INTO sales (buyer, units) VALUES (5, 2147483647)", "VACUUM sales")
    groups = "SELECT sum(units + {}) AS total FROM sales GROUP BY buyer"
    for sql in (
        f"{groups} HAVING count(*) > 99",
        f"{groups} ORDER BY 1 LIMIT 1",
        f"SELECT max(total) FROM ({groups}) g",
    ):
        check_aggregate(db, sql.format(0))
        check_error(db, sql.format(1), "22003")


@LIMITS
def test_sixteen_distinct_aggregates(db: Session, limit: str) -> None:
    create_sales(db)
    db.set("opencl.memory_limit", limit)
    calls = [
        f"{function}(DISTINCT {column}){condition}"
        for function, column in [("count", "code"), ("sum", "buyer"), ("avg", "price"), ("count", "weight")]
        for condition in ["", *(f" FILTER (WHERE units > {n})" for n in (10, 40, 99))]
    ]
    node = check_groups(db, f"SELECT shop, {', '.join(calls)} FROM sales GROUP BY shop")
    assert node["Rows Aggregated by PostgreSQL"] == 0
    assert limit == "0" or node["Passes"] > 2


@LIMITS
@pytest.mark.parametrize("indexed", ["abc", "ac"], ids=["all indexed", "one without an index"])
def test_partitions_share_their_groups(db: Session, indexed: str, limit: str) -> None:
    db.run(f"CREATE TABLE sales {sales_columns('numeric')} PARTITION BY RANGE (id)")
    for name, bounds in zip("abc", ["(1) TO (5000)", "(5000) TO (5200)", "(5200) TO (9001)"], strict=True):
        db.run(f"CREATE TABLE {name} PARTITION OF sales FOR VALUES FROM {bounds}")
    db.run_each(insert_sales(1, 9000), *(f"CREATE INDEX ON {name} {SALES_INDEX}" for name in indexed))
    db.run_each("VACUUM ANALYZE sales", f"SET opencl.memory_limit = '{limit}'")
    unindexed = 0 if "b" in indexed else 200
    groups = "SELECT code, sum(price) AS total, count(DISTINCT shop) AS shops FROM sales GROUP BY code"
    assert check_groups(db, groups)["Rows Aggregated by PostgreSQL"] == unindexed
    check_narrowed(db, f"{groups} HAVING sum(price) > 4500", 100 + unindexed)
    check_narrowed(db, f"{groups} ORDER BY 2 DESC, 1 LIMIT 3", 100 + unindexed)
    check_nested(db, f"SELECT shops, max(total) FROM ({groups}) g GROUP BY shops", unindexed)


def test_too_many_groups_in_the_backend_are_left_to_postgresql(db: Session) -> None:
    db.run_each(
        """CREATE TABLE t (k int, v int) PARTITION BY RANGE (k);
           CREATE TABLE indexed PARTITION OF t FOR VALUES FROM (0) TO (1000);
           CREATE TABLE bare PARTITION OF t DEFAULT;
           CREATE INDEX ON indexed USING opencl (k, v);
           INSERT INTO t SELECT g % 1200, g % 10 FROM generate_series(1, 5000) g""",
        "VACUUM ANALYZE t",
    )
    calls = ", ".join(f"sum(v + {n})" for n in range(16))
    db.run(f"PREPARE q AS SELECT k, {calls} FROM t GROUP BY k HAVING count(*) > 1")
    assert not analyze(db, "EXECUTE q").fallbacks()
    db.run("INSERT INTO t SELECT g, 1 FROM generate_series(2000, 120000) g")
    assert analyze(db, "EXECUTE q").fallbacks()
    assert_same(db.answer("EXECUTE q"), expected(db, f"SELECT k, {calls} FROM t WHERE k < 2000 GROUP BY k"))


@LIMITS
def test_partitions_whose_numbers_have_different_scales(db: Session, limit: str) -> None:
    db.run_each(
        """CREATE TABLE t (part int, k int, v numeric) PARTITION BY LIST (part);
           CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0);
           CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
           CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2);
           INSERT INTO t SELECT g % 3, g % 4001, round(g * 7919 % 10007 / 8.0, g % 3 * 2)
           FROM generate_series(1, 9000) g;
           CREATE INDEX ON t USING opencl (k, v)""",
        "VACUUM ANALYZE t",
        f"SET opencl.memory_limit = '{limit}'",
    )
    groups = "SELECT k, sum(v) AS total, avg(v), count(DISTINCT v) FROM t GROUP BY k"
    for sql in (
        groups,
        f"{groups} HAVING sum(v) > 2500.125",
        f"{groups} ORDER BY 2 DESC, 1 LIMIT 7",
        f"SELECT sum(total), count(DISTINCT total) FROM ({groups}) g",
        "SELECT count(DISTINCT v) FROM t",
        "SELECT count(*) FROM t GROUP BY v",
    ):
        check_aggregate(db, sql)


@pytest.mark.parametrize("order", ["", "ORDER BY code DESC, buyer NULLS FIRST"])
def test_groups_beyond_work_mem_are_kept_in_a_file(db: Session, order: str) -> None:
    create_sales(db)
    add_undecided_sales(db)
    sql = f"SELECT code, buyer, sum(price) FROM sales GROUP BY code, buyer {order}"
    assert "Groups Kept" not in check_groups(db, sql)
    db.set("work_mem", "64kB")
    node = check_groups(db, sql)
    assert node["Groups Kept"] == "in a temporary file"
    if order:
        assert "Sorted By" in node
        check_order(db, sql)
    assert db.value("SELECT count(*) FROM pg_ls_tmpdir()") == 0


def test_a_full_temporary_file_is_an_error_that_leaves_nothing(db: Session) -> None:
    create_sales(db)
    with db.settings({"work_mem": "64kB", "temp_file_limit": "64kB"}), on_device(db):
        assert db.error(PAIRS).sqlstate == "53400"
    assert db.value("SELECT count(*) FROM pg_ls_tmpdir()") == 0
    check_groups(db, PAIRS)


@LIMITS
def test_rescans_of_groups_that_are_read_in_part(db: Session, limit: str) -> None:
    create_sales(db)
    db.run(f"SET work_mem = '64kB'; SET opencl.memory_limit = '{limit}'")
    groups = "SELECT buyer, sum(price) FROM sales WHERE units > n GROUP BY buyer ORDER BY buyer OFFSET 0"
    first = f"SELECT * FROM ({groups}) g WHERE buyer % 2 = 0 LIMIT {BUYERS // 10}"
    node = check_groups(db, f"SELECT * FROM unnest('{{0, 48, 99, NULL, 5}}'::int[]) n, LATERAL ({first}) f")
    assert node["Actual Loops"] == 5
    assert "Groups Kept" in node


def test_a_backends_memory_stays_bounded_over_a_large_result(fresh: Session) -> None:
    create_keys(fresh, "g", 400_000, -1)
    sums = ", ".join(f"sum(k * {n}::numeric)" for n in range(1, 7))
    sql = f"SELECT k, {sums} FROM t WHERE v < {{}} GROUP BY k"
    fresh.set("work_mem", "1MB")
    node = analyze(fresh, sql.format(1)).one(AGGREGATE)
    assert "Groups Kept" in node
    before = private_kilobytes(fresh.pid)
    with on_device(fresh):
        fresh.run(f"BEGIN; DECLARE c NO SCROLL CURSOR FOR {sql.format(10)}; MOVE 1 c")
    assert fresh.value("SELECT sum(size) FROM pg_ls_tmpdir()") > 20 * 2**20
    for _ in range(3):
        assert private_kilobytes(fresh.pid) < before + 8 * 1024
        assert fresh.run("MOVE 130000 c").statusmessage == "MOVE 130000"
