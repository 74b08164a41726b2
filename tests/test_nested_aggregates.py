"""An aggregate over a grouped subquery reads its groups on the device."""

import pytest

from tests.support.oracle import check_aggregate, check_error
from tests.support.plans import AGGREGATE
from tests.support.pushdown import groups_fetched, operator_names
from tests.support.sales import add_undecided_sales, check_nested, create_sales
from tests.support.session import Session

BUYERS = """SELECT buyer, count(*) AS n, sum(price) AS spent, sum(units) AS units, max(weight) AS heaviest,
    count(DISTINCT code) AS codes FROM sales GROUP BY buyer"""
QUERIES = [
    f"SELECT count(*), sum(n), avg(spent), min(units), max(heaviest), count(buyer) FROM ({BUYERS}) g",
    f"SELECT n, codes, count(*), sum(spent) FROM ({BUYERS}) g GROUP BY n, codes",
    f"SELECT spent, count(*) FROM ({BUYERS}) g GROUP BY spent",
    f"SELECT n, count(DISTINCT units), sum(DISTINCT spent) FROM ({BUYERS}) g GROUP BY n",
    f"SELECT sum(n * units), count(*) FILTER (WHERE spent > 2000) FROM ({BUYERS}) g",
    f"SELECT n, sum(spent) FROM ({BUYERS} HAVING sum(units) > 100) g GROUP BY n HAVING count(*) > 50",
    f"SELECT count(*), sum(spent) FROM ({BUYERS}) g WHERE n > 4",
    f"SELECT count(*), sum(spent) FROM ({BUYERS}) g WHERE n > 99",
    f"SELECT units, sum(spent) FROM ({BUYERS}) g GROUP BY units ORDER BY 2 DESC, 1 LIMIT 5",
    "SELECT code, max(n) FROM (SELECT code, shop, count(*) AS n FROM sales GROUP BY 1, 2) g GROUP BY code",
    "SELECT shop, count(*) FROM (SELECT DISTINCT buyer, shop FROM sales) g GROUP BY shop",
]


@pytest.fixture(autouse=True)
def sales(db: Session) -> None:
    create_sales(db)


@pytest.mark.parametrize("limit", ["0", "1MB"], ids=["ample", "little"])
@pytest.mark.parametrize("undecided", [False, True], ids=["decided", "undecided"])
def test_the_groups_stay_on_the_device(db: Session, undecided: bool, limit: str) -> None:
    if undecided:
        add_undecided_sales(db)
    db.set("opencl.memory_limit", limit)
    for sql in QUERIES:
        check_nested(db, sql, 30 * undecided)


def test_the_least_memory(db: Session) -> None:
    """The tables may then be so small that the backend takes their groups."""
    db.set("opencl.memory_limit", "1MB")
    for sql in QUERIES:
        assert any(node.get("Passes", 0) > 2 for node in check_aggregate(db, sql).all(AGGREGATE)), sql


def test_the_upper_groups_are_filtered_and_ranked_there_too(db: Session) -> None:
    upper = f"SELECT spent, sum(units) FROM ({BUYERS}) g GROUP BY spent HAVING min(n) > 2"
    node = check_nested(db, f"{upper} ORDER BY 2 DESC, 1 LIMIT 5")
    assert operator_names(node) == ["Top-N", "Filter", "Groups", "Aggregate"]
    assert groups_fetched(node) <= 7


def test_what_lies_between_the_aggregates_keeps_its_meaning(db: Session) -> None:
    for sql in (
        f"SELECT sum(n) FROM ({BUYERS} ORDER BY spent, buyer LIMIT 500) g",
        f"SELECT sum(n) FROM ({BUYERS} ORDER BY buyer OFFSET 500) g",
        f"SELECT sum(n) FROM ({BUYERS} HAVING md5(sum(price)::text) < '8') g",
        f"SELECT sum(n) FROM ({BUYERS}) g, generate_series(1, 2)",
        f"SELECT count(*), max(c) FROM (SELECT count(*) AS c FROM ({BUYERS}) g GROUP BY spent) h",
        "SELECT sum(mean) FROM (SELECT avg(price) AS mean FROM sales GROUP BY buyer) g",
        "SELECT sum(n) FROM (SELECT count(*) + 1 AS n FROM sales GROUP BY buyer) g",
        "SELECT sum(n) FROM (SELECT DISTINCT count(*) AS n FROM sales GROUP BY buyer) g",
        "SELECT sum(n) FROM (SELECT count(*) AS n, generate_series(1, 2) FROM sales GROUP BY buyer) g",
        "SELECT sum(n) FROM (SELECT count(*) AS n, rank() OVER (ORDER BY buyer) AS r FROM sales GROUP BY buyer) g"
        " WHERE r < 9",
    ):
        check_aggregate(db, sql)


def test_errors_above_the_groups(db: Session) -> None:
    check_nested(db, f"SELECT sum(units / (n + 10)) FROM ({BUYERS}) g")
    check_error(db, f"SELECT sum(units / (n - 10)) FROM ({BUYERS}) g", "22012")
    check_error(db, f"SELECT sum(n * 1000000000000000000) FROM ({BUYERS}) g", "22003")


def test_rescans_with_a_parameter_on_each_level(db: Session) -> None:
    lower = "SELECT count(*) AS n FROM sales WHERE shop < a GROUP BY buyer HAVING sum(units) > b"
    upper = f"SELECT n, count(*) FILTER (WHERE n > c) FROM ({lower}) g GROUP BY n"
    values = "(VALUES (9, 0, 2), (9, 0, 4), (9, 90, 4), (3, 90, 4), (0, 0, 0), (11, NULL, 1), (11, 1, 1)) v(a, b, c)"
    assert check_nested(db, f"SELECT * FROM {values}, LATERAL ({upper}) u")["Actual Loops"] == 7
