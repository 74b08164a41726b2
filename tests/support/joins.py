"""Tables for the tests of joins, and queries on them."""

from tests.support.oracle import DEVICE_JOINS, check_join
from tests.support.plans import AGGREGATE, JOIN, Node, Plan
from tests.support.session import Session

SALES_INDEX = "USING opencl (id, product, shop, day, customer, quantity, price)"
BY_BRAND = "SELECT brand, count(*), sum(price) FROM sales JOIN products USING (product) WHERE size < 15 GROUP BY brand"
SMALL_ONES = "SELECT * FROM sales WHERE product IN (SELECT product FROM products WHERE size = 1)"
FIVE_TABLES = """
    SELECT brand, region, week, count(*), sum(price * quantity)
    FROM sales JOIN products USING (product) JOIN shops USING (shop) JOIN days USING (day)
        JOIN customers USING (customer)
    WHERE vip AND size > 3 AND region <> 'region 1' AND quantity < 40 GROUP BY 1, 2, 3"""


def create_pair(session: Session) -> None:
    """Tables `l` and `r`, each with an index that lacks `note`.

    On both sides `id` is unique, `k` has NULLs and duplicates, and each has values that the other side lacks.
    """
    for table, first, last, keys in (("l", 1, 700, "g % 60"), ("r", 601, 900, "g % 70 + 20")):
        session.run(f"""
            CREATE TABLE {table} AS
            SELECT g AS id, CASE WHEN g % 13 > 0 THEN {keys} END AS k, nullif(g % 7, 6) AS j,
                   (nullif(g * 37 % 101, 0) * 0.25)::numeric(6, 2) AS x, 'word ' || nullif(g % 23, 0) AS w,
                   '{table} note ' || g AS note
            FROM generate_series({first}, {last}) g;
            CREATE INDEX {table}_cl ON {table} USING opencl (id, k, j, x, w)""")
    session.run("VACUUM ANALYZE l, r")


def create_store(session: Session) -> None:
    """A table `sales` with an index, and four small tables without one, in which some of its keys have no match."""
    session.run_each(
        f"""CREATE TABLE sales AS
            SELECT g AS id, nullif(g * 7 % 230 - 10, 5) AS product, (g % 41)::smallint AS shop,
                   date '2024-01-01' + g % 100 AS day, nullif('C' || g % 37, 'C3') AS customer,
                   g % 50 AS quantity, (g % 997 * 0.25)::numeric(8, 2) AS price
            FROM generate_series(1, 4000) g;
            CREATE INDEX sales_cl ON sales {SALES_INDEX};
            CREATE TABLE products (product bigint PRIMARY KEY, brand text, size int, cost numeric(8, 2));
            INSERT INTO products SELECT g, nullif('brand ' || g % 7, 'brand 6'), g % 20, g * 0.5
                FROM generate_series(-5, 200) g;
            CREATE TABLE shops (shop int UNIQUE, region text);
            INSERT INTO shops SELECT nullif(g, 7), 'region ' || g % 4 FROM generate_series(1, 50) g;
            CREATE TABLE days AS SELECT date '2024-01-01' + g AS day, g / 7 AS week FROM generate_series(3, 90) g;
            ALTER TABLE days ADD PRIMARY KEY (day);
            CREATE TABLE customers (customer text PRIMARY KEY, vip boolean);
            INSERT INTO customers SELECT 'C' || g, g % 3 = 0 FROM generate_series(0, 30) g""",
        "VACUUM ANALYZE sales, products, shops, days, customers",
    )


def index_products(session: Session) -> None:
    session.run("CREATE INDEX products_cl ON products USING opencl (product, brand, size, cost)")


def check_products(session: Session) -> None:
    """Checks the groups and the rows of a join of `sales` and `products`."""
    check_join(session, BY_BRAND, "sales", "products").one(AGGREGATE)
    check_join(session, SMALL_ONES, "sales", "products").one(JOIN)


def force_joins(session: Session) -> None:
    """Disables PostgreSQL's joins for the rest of the session, for statements that `check_join` cannot run."""
    for name, value in DEVICE_JOINS.items():
        session.set(name, value)


def tree_node(plan: Plan) -> Node:
    """The one plan node that runs a tree of joins."""
    [node] = [node for node in plan.all(JOIN) + plan.all(AGGREGATE) if "Segments Scanned" in node]
    return node
