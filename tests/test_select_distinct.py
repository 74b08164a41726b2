"""SELECT DISTINCT is a grouping on the device."""

import pytest

from tests.support.oracle import check_answer
from tests.support.sales import add_undecided_sales, check_groups, check_narrowed, check_order, create_sales
from tests.support.session import Session


@pytest.fixture(autouse=True)
def sales(db: Session) -> None:
    create_sales(db)


@pytest.mark.parametrize("limit", ["0", "1MB"], ids=["ample", "least"])
def test_each_row_comes_once(db: Session, limit: str) -> None:
    add_undecided_sales(db)
    db.set("opencl.memory_limit", limit)
    for columns in ("shop", "buyer", "price", "code, shop", "units, weight, buyer", "buyer / 3, shop, shop, 1"):
        node = check_groups(db, f"SELECT DISTINCT {columns} FROM sales WHERE id > 50")
        assert node["Rows Aggregated by PostgreSQL"] < 30, columns


def test_an_order_and_a_limit(db: Session) -> None:
    sql = "SELECT DISTINCT code, buyer FROM sales ORDER BY buyer DESC, code"
    check_groups(db, sql)
    check_order(db, sql)
    check_narrowed(db, f"{sql} OFFSET 2 LIMIT 9", 15)


def test_other_uses_of_distinct_keep_their_meaning(db: Session) -> None:
    for sql in (
        "SELECT DISTINCT ON (buyer) buyer, id FROM sales WHERE units > 5 ORDER BY buyer, id DESC",
        "SELECT DISTINCT ON (buyer) buyer FROM sales WHERE units > 5",
        "SELECT DISTINCT count(*) FROM sales GROUP BY buyer ORDER BY 1 LIMIT 4",
        "SELECT DISTINCT shop FROM sales GROUP BY buyer, shop ORDER BY 1 LIMIT 4",
        "SELECT DISTINCT shop, count(*) OVER (PARTITION BY shop) FROM sales WHERE units > 5",
        "SELECT DISTINCT shop, generate_series(1, 2) FROM sales WHERE units > 5",
        "SELECT DISTINCT 1 FROM sales WHERE units > 5",
        "SELECT DISTINCT shop, spare FROM sales WHERE units > 5",
        "SELECT count(*) FROM (SELECT DISTINCT shop, random() FROM sales WHERE id < 40) d",
    ):
        assert check_answer(db, sql).rows
