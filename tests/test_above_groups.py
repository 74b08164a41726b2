"""HAVING, ORDER BY and LIMIT run on the device, so that only a few of many groups reach the backend."""

import pytest

from tests.support.oracle import check_error, expected, on_device
from tests.support.plans import AGGREGATE, analyze
from tests.support.pushdown import groups_fetched, operator_names
from tests.support.sales import (
    LEAST_MEMORY,
    add_undecided_sales,
    check_groups,
    check_narrowed,
    check_order,
    create_sales,
)
from tests.support.session import Session

GROUPS = "SELECT buyer, count(*), sum(price) FROM sales GROUP BY buyer"
CONDITIONS = [
    "count(*) > 9",
    "count(price) = 0",
    "count(*) FILTER (WHERE shop = 3) >= 3",
    "count(DISTINCT shop) > 7",
    "sum(units) BETWEEN 200 AND 205",
    "sum(units) IN (1, 2, 250)",
    "sum(price) > 5000.005",
    "sum(price) IS NULL",
    "sum(DISTINCT units) > 250",
    "sum(weight) > 1300.25",
    "min(price) > 950",
    "max(weight) <= 10",
    "min(units) = max(units) AND count(*) > 1",
    "avg(weight) > 240",
    "avg(units) > 47.5",
    "avg(units) >= 48",
    "avg(price) < 33.333333333333333333",
    "NOT avg(units) > 2",
    "count(*) > 10 OR buyer IS NULL OR buyer < 5",
    "sum(price) > (SELECT max(price) * 5 FROM (VALUES (1000), (3)) v(price))",
    "count(*) > (SELECT NULL::int)",
]
ORDERS = [
    "count(*) DESC, buyer",
    "sum(price) DESC NULLS LAST, buyer",
    "sum(price) NULLS FIRST, buyer DESC",
    "min(weight), max(price) DESC, buyer",
    "avg(price), buyer",
    "avg(weight) DESC, buyer",
    "count(DISTINCT code) DESC, buyer",
    "buyer DESC",
]


@pytest.fixture(autouse=True)
def sales(db: Session) -> None:
    create_sales(db)


def test_having_is_decided_on_the_device(db: Session) -> None:
    for condition in CONDITIONS:
        node = check_narrowed(db, f"{GROUPS} HAVING {condition}", 150)
        assert operator_names(node) == ["Filter", "Groups"], condition
        assert node["Actual Rows"] > 0 or "NULL::int" in condition, condition
        # An exact average is known only between two bounds.
        assert not node.get("Rows Removed by Filter") or "avg(" in condition, condition


def test_having_in_several_passes_beside_undecided_rows(db: Session) -> None:
    add_undecided_sales(db)
    with db.settings(LEAST_MEMORY):
        for condition in CONDITIONS:
            assert check_narrowed(db, f"{GROUPS} HAVING {condition}", 200)["Passes"] > 1, condition


def test_an_average_beside_its_bound(db: Session) -> None:
    db.run_each("INSERT INTO sales (buyer, units) VALUES (-7, -1), (-7, 0), (-7, 0)", "VACUUM sales")
    for bound in ("-0.33333333333333333333", "-0.333333333333333333333", "-0.33333333333333333332"):
        for comparison in ("<", "<="):
            check_narrowed(db, f"{GROUPS} HAVING avg(units) {comparison} {bound}", 1)
        check_groups(db, f"{GROUPS} HAVING avg(units) = {bound}")


def test_a_condition_that_only_postgresql_knows_takes_no_place_under_a_limit(db: Session) -> None:
    having = "HAVING count(*) > 7 AND md5(sum(price)::text) < '2'"
    check_narrowed(db, f"{GROUPS} {having} ORDER BY 3 DESC, 1 LIMIT 5", 200)


def test_an_operand_raises_its_error_only_if_a_group_reaches_it(db: Session) -> None:
    failing = "sum(units) > (SELECT 1 / (count(*) - 1) FROM generate_series(1, 1))"
    check_narrowed(db, f"{GROUPS} HAVING count(*) > 99 AND {failing}", 0)
    check_error(db, f"{GROUPS} HAVING count(*) > 9 AND {failing}", "22012")
    check_error(db, f"{GROUPS} HAVING 1 / (count(*) - 10) < 9 ORDER BY 2, 1 LIMIT 1", "22012")


def test_an_operand_that_uses_the_device_itself(db: Session) -> None:
    most = "SELECT max(n) - 2 FROM (SELECT count(*) AS n FROM sales GROUP BY buyer) g"
    sql = f"{GROUPS} HAVING count(*) > ({most})"
    check_order(db, f"{sql} ORDER BY buyer")
    assert all(groups_fetched(node) < 50 for node in analyze(db, sql).all(AGGREGATE))


@pytest.mark.parametrize("limit", ["0", "1MB"], ids=["ample", "least"])
@pytest.mark.parametrize("undecided", [False, True], ids=["decided", "undecided"])
def test_the_first_groups(db: Session, undecided: bool, limit: str) -> None:
    if undecided:
        add_undecided_sales(db)
    db.set("opencl.memory_limit", limit)
    for order in ORDERS:
        sql = f"{GROUPS} ORDER BY {order} OFFSET 3 LIMIT 7"
        node = check_groups(db, sql)
        assert operator_names(node) == ["Top-N", "Groups"], order
        assert groups_fetched(node) <= 40 * node["Passes"] + 30 * undecided, order


def test_the_first_groups_by_a_string_in_its_collation(db: Session) -> None:
    for key in ("code", 'code COLLATE "en-x-icu"'):
        check_narrowed(db, f"SELECT {key}, sum(units) FROM sales GROUP BY 1 ORDER BY 1 DESC LIMIT 4", 10)


def test_ties(db: Session) -> None:
    sql = f"{GROUPS} HAVING min(units) > 3 ORDER BY 2 DESC FETCH FIRST 8 ROWS WITH TIES"
    tied = len(expected(db, sql).rows)
    assert tied > 8
    assert operator_names(check_narrowed(db, sql, tied)) == ["Top-N", "Filter", "Groups"]


@pytest.mark.parametrize("limit", ["0", "1MB"], ids=["ample", "least"])
@pytest.mark.parametrize("having", ["", "HAVING sum(units) > 100"])
def test_a_limit_without_an_order_gives_whole_groups(db: Session, having: str, limit: str) -> None:
    add_undecided_sales(db)
    db.set("opencl.memory_limit", limit)
    sql = f"{GROUPS} {having} OFFSET 5 LIMIT 40"
    with on_device(db):
        rows = set(db.answer(sql).rows)
    assert len(rows) == 40
    assert rows < set(expected(db, f"{GROUPS} {having}").rows)
    top = analyze(db, sql).one(AGGREGATE)["Device Plan"]
    assert top["Operator"] == "Limit"
    assert top["Rows"] <= 100


def test_limits_at_their_edges(db: Session) -> None:
    for window in ("LIMIT NULL", "LIMIT 5000", "OFFSET 2999 LIMIT 9", "OFFSET 9 LIMIT 9223372036854775000"):
        check_order(db, f"{GROUPS} ORDER BY 2, 1 {window}")
    check_error(db, f"{GROUPS} ORDER BY 2, 1 LIMIT -1", "2201W")


def test_a_window_function_sees_every_group(db: Session) -> None:
    check_groups(db, "SELECT buyer, sum(count(*)) OVER () FROM sales GROUP BY buyer ORDER BY count(*), 1 LIMIT 3")


def test_rescans_take_new_operands_and_limits(db: Session) -> None:
    groups = f"{GROUPS} HAVING count(*) < n ORDER BY 3 DESC NULLS LAST, 1 LIMIT n"
    node = check_groups(db, f"SELECT * FROM unnest('{{3, 9, 1, NULL, 2}}'::int[]) n, LATERAL ({groups}) g")
    assert node["Actual Loops"] == 5


def test_a_generic_plan_takes_each_operand(db: Session) -> None:
    sql = f"{GROUPS} HAVING sum(price) < {{}} ORDER BY 3 DESC, 1 LIMIT {{}}"
    db.run(f"SET plan_cache_mode = force_generic_plan; PREPARE q(numeric, int) AS {sql.format('$1', '$2')}")
    for bound, count in [("900.5", 3), ("'NaN'", 10), ("1e30", 1), ("-1", 4)]:
        assert db.answer(f"EXECUTE q({bound}, {count})") == expected(db, sql.format(bound, count))
        assert groups_fetched(analyze(db, f"EXECUTE q({bound}, {count})").one(AGGREGATE)) <= count + 2
