"""A table with enough groups for the device to filter, rank and aggregate them, and checks of such queries."""

from tests.support.oracle import check_aggregate, expected, on_device
from tests.support.plans import AGGREGATE, Node
from tests.support.pushdown import groups_fetched, nested_aggregates
from tests.support.session import Session

SALES = 12_000
BUYERS = 3001
LEAST_MEMORY = {"opencl.memory_limit": "1MB"}
SALES_INDEX = "USING opencl (id, buyer, shop, units, price, weight, code)"


def insert_sales(first: int, last: int, table: str = "sales") -> str:
    """The weights are quarters, so that their sums do not depend on the order of the rows."""
    return f"""
        INSERT INTO {table} (id, buyer, shop, units, price, weight, code)
        SELECT g, nullif(abs(hashint4(g)) % {BUYERS}, 0), g % 11, nullif(abs(hashint4(-g)) % 50, 0),
               CASE WHEN g % 23 > 0 THEN abs(hashint4(g + 9) % 100000) * 0.01 END, g * 37 % 1009 / 4.0,
               'code ' || g * 31 % 1499
        FROM generate_series({first}, {last}) g"""


def sales_columns(price: str = "numeric(10, 2)") -> str:
    return f"(id int, buyer int, shop smallint, units int, price {price}, weight float8, code text, spare int)"


def create_sales(session: Session, rows: int = SALES) -> None:
    """A vacuumed table `sales` with the index `sales_cl`, and room in its pages for HOT updates."""
    session.run_each(
        f"CREATE TABLE sales {sales_columns()} WITH (fillfactor = 80)",
        insert_sales(1, rows),
        f"CREATE INDEX sales_cl ON sales {SALES_INDEX}",
        "VACUUM ANALYZE sales",
    )


def add_undecided_sales(session: Session) -> None:
    """Gives some buyers, and a new one, rows whose price or code only PostgreSQL can work with."""
    session.run_each(
        """INSERT INTO sales SELECT id + 1000000, buyer, shop, units, 'NaN', weight, code FROM sales WHERE id % 997 = 0;
           INSERT INTO sales SELECT id + 2000000, buyer, shop, units, price, weight, repeat('long ', 1700) || id % 3
           FROM sales WHERE id % 991 = 0;
           INSERT INTO sales VALUES (3000000, -1, 1, 1, 'NaN', 1, repeat('long ', 1800))""",
        "VACUUM sales",
    )


def check_groups(session: Session, sql: str) -> Node:
    """Asserts that one aggregate on the device gave the right answer, and returns that node."""
    return check_aggregate(session, sql).one(AGGREGATE)


def check_order(session: Session, sql: str) -> None:
    with on_device(session):
        got = session.answer(sql)
    assert got == expected(session, sql)


def check_narrowed(session: Session, sql: str, most: int) -> Node:
    """Like `check_groups`, and also asserts that at most `most` groups reached the backend."""
    node = check_groups(session, sql)
    assert groups_fetched(node) <= most, node
    return node


def check_nested(session: Session, sql: str, most: int = 0) -> Node:
    """Asserts that an aggregate read another's groups on the device, all but `most` of them. Returns the upper one."""
    plan = check_aggregate(session, sql)
    assert len(nested_aggregates(plan)) == 1, plan
    [node] = nested_aggregates(plan)
    assert node["Rows Aggregated by PostgreSQL"] <= most, plan
    return node


# One query for each kind of operator that keeps its groups in a buffer. All have few rows in their answers.
BUFFERED = {
    "having": "SELECT buyer, sum(price) FROM sales GROUP BY buyer HAVING sum(units) > 230",
    "top": "SELECT code, shop, sum(price) FROM sales GROUP BY 1, 2 ORDER BY 3 DESC NULLS LAST, 1, 2 LIMIT 5",
    "sets": "SELECT shop, count(DISTINCT buyer), sum(DISTINCT price) FROM sales GROUP BY shop",
    "nested": """SELECT n, count(*), count(DISTINCT total)
        FROM (SELECT count(*) AS n, sum(units) AS total FROM sales GROUP BY buyer) g GROUP BY n""",
}
