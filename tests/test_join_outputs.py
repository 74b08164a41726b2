"""Aggregates, DISTINCT and top-N above a join, and the columns that are fetched for the final rows alone."""

import pytest

from tests.support.joins import create_pair, create_store, force_joins, index_products, tree_node
from tests.support.oracle import check_aggregate, check_answer, check_join, expected
from tests.support.plans import AGGREGATE, JOIN
from tests.support.pushdown import device_limits, groups_fetched, joined_inputs
from tests.support.session import Session

SOLD = "FROM sales s JOIN products p USING (product)"


@pytest.mark.parametrize("indexed", [False, True], ids=["one index", "two"])
def test_aggregates_of_both_sides(db: Session, indexed: bool) -> None:
    create_store(db)
    if indexed:
        index_products(db)
    for sql in (
        f"SELECT shop, sum(price - cost), min(brand), count(brand), avg(size) {SOLD} WHERE size < 4 GROUP BY shop",
        f"SELECT size, count(DISTINCT customer), sum(DISTINCT cost) {SOLD} GROUP BY size HAVING sum(quantity) > 4000",
        f"SELECT 100.00 * sum(CASE WHEN brand LIKE '%1' THEN price * quantity ELSE 0 END) / sum(price) {SOLD}",
        f"SELECT extract(month FROM day), upper(brand), count(*) FILTER (WHERE size > shop) {SOLD} GROUP BY 1, 2",
        f"SELECT DISTINCT brand, shop {SOLD}",
        """SELECT count(*), sum(price) FROM sales s, products p
           WHERE (s.product = p.product AND brand = 'brand 1' AND size < 9 AND quantity BETWEEN 1 AND 11)
              OR (s.product = p.product AND brand <> 'brand 2' AND size > 15 AND quantity > 30)""",
    ):
        plan = check_join(db, sql, "s", "p")
        assert plan.one(AGGREGATE)["Rows Aggregated by PostgreSQL"] == 0 and not plan.all(JOIN), plan


@pytest.mark.parametrize(
    "order",
    ["l.x DESC, r.id, l.id", "r.x NULLS FIRST, l.id, r.id", "l.x + r.x, l.id, r.id", "r.w DESC NULLS LAST, 1, 2"],
)
def test_the_first_rows(db: Session, order: str) -> None:
    create_pair(db)
    sql = f"SELECT l.id, r.id, r.w FROM l JOIN r USING (k) ORDER BY {order} LIMIT 7 OFFSET 2"
    plan = check_join(db, sql, "l", "r")
    assert device_limits(plan) and plan.one(JOIN)["Actual Rows"] < 200, plan
    force_joins(db)
    assert db.answer(sql) == expected(db, sql)


def test_ties_and_a_limit_without_an_order(db: Session) -> None:
    create_pair(db)
    check_join(db, "SELECT l.id, r.id FROM l LEFT JOIN r USING (k) ORDER BY r.j FETCH FIRST 3 ROWS WITH TIES")
    check_join(db, "SELECT count(*) FROM (SELECT l.id FROM l JOIN r USING (k) LIMIT 11) s")


def test_the_first_groups(db: Session) -> None:
    create_store(db)
    plan = check_join(db, f"SELECT id, size, sum(price * cost) {SOLD} GROUP BY 1, 2 ORDER BY 3 DESC, 1 LIMIT 5")
    assert groups_fetched(plan.one(AGGREGATE)) < 100, plan


def test_columns_outside_the_index_are_fetched_last(db: Session) -> None:
    create_pair(db)
    db.run("""
        ALTER TABLE r ADD spot point, ADD story text;
        UPDATE r SET spot = point(id, k), story = CASE WHEN id % 9 = 0 THEN repeat(md5(note), 400) END""")
    columns = "SELECT l.note, r.note, spot, story"
    for sql in (f"{columns} FROM l JOIN r USING (id)", f"{columns} FROM l FULL JOIN r USING (id)"):
        assert {operator["Operator"] for operator in joined_inputs(check_join(db, sql)).values()} == {"Scan"}
    plan = check_join(db, f"{columns} FROM l JOIN r USING (k) ORDER BY l.id DESC, r.id LIMIT 4")
    assert {operator["Operator"] for operator in joined_inputs(plan).values()} == {"Scan"}
    assert tree_node(plan)["Actual Rows"] < 20


def test_a_primary_key_implies_its_tables_other_columns(db: Session) -> None:
    create_store(db)
    check_join(db, f"SELECT p.product, brand, cost, sum(price) {SOLD} GROUP BY p.product", "s", "p")
    db.run("ALTER TABLE sales ADD PRIMARY KEY (id), ADD note text DEFAULT 'not indexed'; SET enable_indexscan = off")
    plan = check_join(db, f"SELECT id, note, sum(cost) {SOLD} GROUP BY id ORDER BY 3, 1 LIMIT 9", "s", "p")
    assert joined_inputs(plan)["s"]["Operator"] == "Scan" and plan.all(AGGREGATE), plan
    check_aggregate(db, "SELECT id, customer, sum(price) FROM sales WHERE quantity = 3 GROUP BY id")
    check_answer(db, "SELECT id, note, sum(price) FROM sales WHERE quantity = 3 GROUP BY id")
