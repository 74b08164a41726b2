"""Joins of an indexed fact table to small tables, which the device probes."""

import os
import signal

import pytest

from tests.support.cluster import Cluster
from tests.support.fake_worker import FakeWorker
from tests.support.oracle import assert_same, check_answer, check_device, check_error, check_node, expected
from tests.support.plans import AGGREGATE, SCAN, Plan, analyze, explain
from tests.support.processes import wait_for_exit
from tests.support.pushdown import device_joins
from tests.support.session import Session

SALES = """
    SELECT g AS id, nullif(g * 7 % 230 - 10, 5) AS product, (g % 41)::smallint AS shop,
           date '2024-01-01' + g % 100 AS day, nullif('C' || g % 37, 'C3') AS customer,
           g % 50 AS quantity, (g % 997 * 0.25)::numeric(8, 2) AS price
    FROM generate_series(1, 12000) g"""
SIDES = """
    CREATE TABLE products (product bigint PRIMARY KEY, brand text, size int, cost numeric(8, 2));
    INSERT INTO products SELECT g, nullif('brand ' || g % 7, 'brand 6'), g % 20, g * 0.5
        FROM generate_series(-5, 200) g;
    CREATE TABLE shops (shop int UNIQUE, region text);
    INSERT INTO shops SELECT nullif(g, 7), 'region ' || g % 4 FROM generate_series(1, 50) g;
    CREATE TABLE days AS SELECT date '2024-01-01' + g AS day, g / 7 AS week FROM generate_series(3, 90) g;
    ALTER TABLE days ADD PRIMARY KEY (day);
    CREATE TABLE customers (customer text PRIMARY KEY, vip boolean);
    INSERT INTO customers SELECT 'C' || g, g % 3 = 0 FROM generate_series(0, 30) g"""
COLUMNS = "USING opencl (id, product, shop, day, customer, quantity, price)"

BY_BRAND = "SELECT brand, count(*), sum(price) FROM sales JOIN products USING (product) WHERE size < 15 GROUP BY brand"
SMALL_ONES = "SELECT * FROM sales WHERE product IN (SELECT product FROM products WHERE size = 1)"
FOUR_SIDES = """
    SELECT brand, region, week, count(*), sum(price * quantity)
    FROM sales JOIN products USING (product) JOIN shops USING (shop) JOIN days USING (day)
        JOIN customers USING (customer)
    WHERE vip AND size > 3 AND region <> 'region 1' AND quantity < 40 GROUP BY 1, 2, 3"""


@pytest.fixture(autouse=True)
def star(db: Session) -> None:
    db.run_each(
        f"CREATE TABLE sales AS {SALES}; {SIDES}",
        f"SET LOCAL maintenance_work_mem = '1MB'; CREATE INDEX sales_cl ON sales {COLUMNS}",
        "VACUUM ANALYZE sales, products, shops, days, customers",
    )


def check_star(db: Session, provider: str, sql: str, *sides: str, may_skip: bool = False) -> Plan:
    plan = check_node(db, provider, sql, may_skip=may_skip)
    assert device_joins(plan) == set(sides), plan
    return plan


def check_both(db: Session) -> None:
    check_star(db, AGGREGATE, BY_BRAND, "products")
    check_star(db, SCAN, SMALL_ONES, "products")


def fact_scan(plan: Plan) -> dict[str, int]:
    [scan] = [scan for scan in plan.all(SCAN) if "Device Joins" in scan]
    return scan


def test_four_sides_in_one_pass_without_the_heap(db: Session) -> None:
    plan = check_star(db, AGGREGATE, FOUR_SIDES, "products", "shops", "days", "customers")
    assert fact_scan(plan)["Heap Fetches"] == 0


def test_a_fifth_side(db: Session) -> None:
    fifth = "quantity IN (SELECT shop FROM shops other WHERE region > 'region 1')"
    assert check_answer(db, FOUR_SIDES.replace("quantity < 40", fifth)).rows


@pytest.mark.parametrize(
    "condition",
    [
        "shop IN (SELECT shop FROM shops WHERE region = 'region 3')",
        "EXISTS (SELECT FROM shops WHERE shops.shop = sales.product)",
        "NOT EXISTS (SELECT FROM shops WHERE shops.shop = sales.product AND region <> 'region 0')",
        "quantity IN (SELECT shop / 10 FROM shops)",
        "NOT EXISTS (SELECT FROM shops WHERE shops.shop / 10 = sales.shop)",
    ],
    ids=["in", "exists", "not exists", "in with duplicates", "not exists with duplicates"],
)
def test_semi_joins_and_anti_joins(db: Session, condition: str) -> None:
    check_star(db, AGGREGATE, f"SELECT day, sum(price) FROM sales WHERE {condition} GROUP BY day", "shops")
    scan = fact_scan(check_star(db, SCAN, f"SELECT * FROM sales WHERE {condition} AND id % 8 = 1", "shops"))
    assert 0 < scan["Actual Rows"] == scan["Candidates"]


@pytest.mark.parametrize(
    "source",
    [
        "sales WHERE product NOT IN (SELECT shop FROM shops)",
        "sales WHERE product NOT IN (SELECT shop FROM shops WHERE shop > 0)",
        "sales LEFT JOIN shops USING (shop)",
        "sales RIGHT JOIN shops USING (shop)",
        "sales JOIN shops ON sales.shop < shops.shop AND shops.shop < 4",
        "sales JOIN shops ON sales.product IS NOT DISTINCT FROM shops.shop WHERE id < 900",
        "sales JOIN products USING (product) JOIN shops ON shops.shop = size",
        "sales JOIN products ON products.product = sales.product AND size = quantity",
        "sales WHERE NOT EXISTS (SELECT FROM products p WHERE p.product = sales.product AND size > quantity)",
        "sales WHERE NOT EXISTS (SELECT FROM products p WHERE p.product = sales.product AND quantity > 9)",
        "sales JOIN (SELECT size, max(cost) FROM products GROUP BY size) s ON size = quantity WHERE max > 95",
        "sales JOIN (VALUES (1), (2), (NULL)) v (shop) USING (shop)",
        "sales JOIN products ON cost = quantity",
        "sales JOIN products USING (product), customers WHERE vip AND size = 2",
        "sales JOIN shops USING (shop) JOIN products ON products.product = sales.shop",
    ],
)
def test_joins_of_other_kinds_keep_their_meaning(db: Session, source: str) -> None:
    check_answer(db, f"SELECT count(*), sum(price) FROM {source}")
    check_answer(db, f"SELECT id FROM {source}")


def test_a_condition_within_not_exists_joins_no_other_side(db: Session) -> None:
    absent = "SELECT FROM products p WHERE p.product = sales.product AND sales.shop = shops.shop"
    check_answer(db, f"SELECT count(*) FROM sales, shops WHERE shops.shop < 4 AND NOT EXISTS ({absent})")


def test_toasted_values_of_a_side(db: Session) -> None:
    db.run("""
        ALTER TABLE shops ADD packed text, ADD outside text, ALTER outside SET STORAGE EXTERNAL;
        UPDATE shops SET packed = shop % 3 || repeat('lorem ', 2000), outside = shop % 3 || repeat('ipsum ', 2000)""")
    db.run("SET enable_nestloop = off; SET enable_hashjoin = off; SET enable_mergejoin = off")
    source = "FROM sales JOIN shops USING (shop) WHERE quantity = 3"
    assert check_star(db, SCAN, f"SELECT id, packed, outside {source}", "shops").root["Actual Rows"] > 0
    check_device(db, f"SELECT packed, outside, count(*) {source} GROUP BY 1, 2")
    check_device(db, f"SELECT count(*) FILTER (WHERE outside LIKE '1%'), count(DISTINCT packed) {source}")


def test_side_columns_in_case_as_in_q14(db: Session) -> None:
    sql = """
        SELECT 100.00 * sum(CASE WHEN brand LIKE '%1' THEN price * quantity ELSE 0 END) / sum(price * quantity)
        FROM sales s, products p WHERE s.product = p.product AND day < '2024-02-01'"""
    check_star(db, AGGREGATE, sql, "p")


def test_alternatives_over_both_tables_as_in_q19(db: Session) -> None:
    sql = """
        SELECT count(*), sum(price) FROM sales s, products p
        WHERE (s.product = p.product AND brand = 'brand 1' AND size < 9 AND quantity BETWEEN 1 AND 11)
           OR (s.product = p.product AND brand <> 'brand 2' AND size > 15 AND quantity > 30)"""
    assert fact_scan(check_star(db, AGGREGATE, sql, "p"))["Heap Fetches"] == 0


def test_side_columns_as_measures_and_outputs(db: Session) -> None:
    source = "FROM sales JOIN products USING (product) WHERE size = 3"
    check_device(db, f"SELECT shop, sum(price - cost), min(brand), count(brand) {source} GROUP BY shop")
    check_device(db, f"SELECT id, brand, cost {source}")


@pytest.mark.parametrize("key_type", ["smallint", "integer", "bigint"])
def test_integer_keys_of_any_width_never_wrap(db: Session, key_type: str) -> None:
    edges = "unnest('{-1, 0, 1, 32767, -32768, 65537, 65535, 4294967297, 4294967295, -9223372036854775808}'::int8[]) e"
    db.run_each(
        f"""CREATE TABLE facts AS SELECT e AS wide, CASE WHEN abs(e::numeric) < 2^31 THEN e::int END AS usual,
                   CASE WHEN e BETWEEN -32768 AND 32767 THEN e::int2 END AS narrow
            FROM {edges}, generate_series(1, 300);
            CREATE INDEX ON facts USING opencl (wide, usual, narrow);
            CREATE TABLE keys (key {key_type} PRIMARY KEY)""",
        f"""INSERT INTO keys SELECT e FROM {edges}
            WHERE e <> 1 AND abs(e + 0.5) < 2::numeric ^ (8 * pg_column_size(0::{key_type}) - 1)""",
        "VACUUM ANALYZE facts, keys",
    )
    for column in ("wide", "usual", "narrow"):
        check_star(db, AGGREGATE, f"SELECT key, count(*) FROM facts JOIN keys ON key = {column} GROUP BY 1", "keys")
        check_star(db, SCAN, f"SELECT * FROM facts WHERE NOT EXISTS (SELECT FROM keys WHERE key = {column})", "keys")


def test_text_keys_that_are_long_or_equal_without_being_the_same(db: Session) -> None:
    db.run("""
        CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        INSERT INTO customers VALUES (repeat('x', 300), true), ('c1', true);
        INSERT INTO sales (id, customer) VALUES (-1, repeat('x', 300)), (-2, repeat('x', 301)), (-3, 'c2')""")
    sql = "SELECT vip, count(*), sum(id) FROM sales s JOIN customers c ON s.customer = c.customer {} GROUP BY vip"
    check_star(db, AGGREGATE, sql.format(""), "c")
    check_answer(db, sql.format("COLLATE caseless"))


def test_an_empty_side(db: Session) -> None:
    nothing = "SELECT FROM shops WHERE shops.shop = sales.shop AND region = 'nowhere'"
    check_star(
        db, AGGREGATE, f"SELECT count(*), sum(price) FROM sales WHERE EXISTS ({nothing})", "shops", may_skip=True
    )
    check_star(db, AGGREGATE, f"SELECT count(*), sum(price) FROM sales WHERE NOT EXISTS ({nothing})", "shops")
    db.run("DELETE FROM products")
    assert check_answer(db, BY_BRAND).rows == check_answer(db, SMALL_ONES).rows == []


def test_a_side_uses_its_own_index(db: Session) -> None:
    db.run("CREATE INDEX products_cl ON products USING opencl (product, brand, size)")
    db.run("SET enable_indexscan = off; SET enable_bitmapscan = off")
    plan = check_star(db, AGGREGATE, BY_BRAND, "products")
    assert {scan.get("OpenCL Index") for scan in plan.all(SCAN) if scan["Actual Loops"]} >= {"sales_cl", "products_cl"}


def enlarge_products(db: Session) -> None:
    """Its index stands in for a sequential scan, so that must be allowed, and dear."""
    db.run_each(
        "INSERT INTO products SELECT g, 'brand ' || g % 9, g % 20, g FROM generate_series(201, 11500) g",
        "CREATE INDEX products_cl ON products USING opencl (product, brand, size, cost)",
        "VACUUM ANALYZE products",
        "SET enable_seqscan = on; SET cpu_tuple_cost = 1",
    )


def rows_read_from_index(plan: Plan) -> int:
    return sum(scan.get("Rows Read from Index", 0) for scan in plan.all(SCAN))


def test_a_large_side_is_read_from_its_index_alone(db: Session) -> None:
    enlarge_products(db)
    plan = check_star(db, AGGREGATE, BY_BRAND, "products")
    assert rows_read_from_index(plan) == db.value("SELECT count(*) FROM products WHERE size < 15")
    assert sum(scan.get("Heap Fetches", 0) for scan in plan.all(SCAN)) == 0


@pytest.mark.parametrize("bits", [64, 2])
def test_a_side_read_from_its_index_obeys_the_snapshot(db: Session, other: Session, bits: int) -> None:
    enlarge_products(db)
    db.run_each(f"ALTER INDEX products_cl SET (device_bits = {bits})", "BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = check_answer(db, BY_BRAND)
    other.run("UPDATE products SET brand = 'new' WHERE product < 50; DELETE FROM products WHERE product % 9 = 0")
    other.run("BEGIN; INSERT INTO products VALUES (-7, 'pending', 1, 0); DELETE FROM products WHERE product = 61")
    assert rows_read_from_index(check_star(db, AGGREGATE, BY_BRAND, "products"))
    assert_same(db.answer(BY_BRAND), before)
    db.run("UPDATE products SET brand = 'mine', size = 1 WHERE product = 100; COMMIT")
    for step in ("SELECT", "ROLLBACK", "VACUUM products"):
        other.run(step)
        check_both(db)


def test_values_that_a_sides_index_does_not_hold(db: Session) -> None:
    db.run("UPDATE products SET brand = repeat('x', 300 + product::int % 2) WHERE product < 20")
    db.run("UPDATE products SET cost = 'NaN' WHERE product = 30")
    enlarge_products(db)
    assert rows_read_from_index(check_star(db, AGGREGATE, BY_BRAND, "products"))
    check_device(db, "SELECT cost, count(*) FROM sales JOIN products USING (product) WHERE size < 15 GROUP BY cost")
    check_device(db, "SELECT count(*) FROM sales JOIN products USING (product) WHERE cost > 50 AND brand <> 'x'")


def test_a_policy_applies_to_a_side_with_an_index(db: Session) -> None:
    enlarge_products(db)
    db.run("""
        GRANT SELECT ON sales, products TO alice;
        ALTER TABLE products ENABLE ROW LEVEL SECURITY;
        CREATE POLICY hers ON products TO alice USING (size > 2 AND hashint8(product) > 0);
        SET ROLE alice""")
    assert rows_read_from_index(check_star(db, AGGREGATE, BY_BRAND, "products")) == 0


def test_grouping_by_a_primary_key_implies_its_other_columns(db: Session) -> None:
    sql = "SELECT p.product, brand, cost, sum(price) FROM sales JOIN products p USING (product) GROUP BY p.product"
    check_star(db, AGGREGATE, sql, "p")
    db.run("ALTER TABLE sales ADD PRIMARY KEY (id), ADD note text DEFAULT 'not indexed'; SET enable_indexscan = off")
    check_node(db, AGGREGATE, "SELECT id, customer, sum(price) FROM sales WHERE quantity = 3 GROUP BY id")
    check_answer(db, "SELECT id, note, sum(price) FROM sales WHERE quantity = 3 GROUP BY id")


def test_a_parallel_plan_as_the_fallback(db: Session) -> None:
    db.run("SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0; SET enable_seqscan = on")
    db.run("SET cpu_tuple_cost = 10; ALTER TABLE products DROP CONSTRAINT products_pkey")
    check_star(db, AGGREGATE, BY_BRAND, "products")
    db.run("INSERT INTO products VALUES (21, 'twin', 1, 0)")
    check_answer(db, BY_BRAND)
    assert analyze(db, BY_BRAND).fallbacks()


def test_a_side_that_turns_out_not_to_be_unique(db: Session) -> None:
    """A deferred constraint promises nothing within a transaction."""
    db.run(
        "ALTER TABLE products DROP CONSTRAINT products_pkey, ADD PRIMARY KEY (product) DEFERRABLE INITIALLY DEFERRED"
    )
    check_both(db)
    db.run("BEGIN; INSERT INTO products VALUES (21, 'twin', 1, 0)")
    check_answer(db, BY_BRAND)
    assert analyze(db, BY_BRAND).fallbacks()
    check_star(db, SCAN, SMALL_ONES, "products")


def test_a_side_that_turns_out_too_large(db: Session) -> None:
    db.run(f"SET plan_cache_mode = force_generic_plan; SET opencl.memory_limit = '1MB'; PREPARE q AS {BY_BRAND}")
    check_device(db, "EXECUTE q", BY_BRAND)
    db.run("INSERT INTO products SELECT 1000 + g::bigint * g, 'more', 1, 0 FROM generate_series(1, 100000) g")
    db.run("INSERT INTO sales (id, product) VALUES (0, 1001), (0, 2000000000)")
    assert_same(db.answer("EXECUTE q"), expected(db, BY_BRAND))
    assert analyze(db, "EXECUTE q").fallbacks()


def test_a_side_is_read_under_the_querys_snapshot(db: Session, other: Session) -> None:
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = check_answer(db, BY_BRAND)
    other.run(
        "UPDATE products SET brand = 'new', size = 1 WHERE product < 50; DELETE FROM products WHERE product > 150"
    )
    other.run("BEGIN; INSERT INTO products VALUES (210, 'pending', 1, 0)")
    assert_same(check_device(db, BY_BRAND), before)
    db.run("UPDATE products SET brand = 'mine', size = 1 WHERE product = 100")
    check_both(db)
    db.run("COMMIT")
    check_both(db)
    other.run("COMMIT")
    check_both(db)


def test_a_cursor_keeps_the_side_as_it_was(db: Session) -> None:
    want = expected(db, SMALL_ONES)
    db.run(f"BEGIN; DECLARE c CURSOR FOR {SMALL_ONES}; DELETE FROM products")
    assert_same(db.answer("FETCH ALL c"), want)


def test_serializable_sees_a_conflict_on_a_side(db: Session, other: Session) -> None:
    for session in (db, other):
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
    check_star(db, AGGREGATE, BY_BRAND, "products")
    other.run("SELECT count(*) FROM shops; INSERT INTO products VALUES (210, 'late', 1, 0)")
    db.run("INSERT INTO shops VALUES (99, 'late'); COMMIT")
    assert other.error("COMMIT").sqlstate == "40001"


def test_a_generic_plan_reads_the_side_each_time(db: Session) -> None:
    sql = BY_BRAND.replace("15", "{}")
    db.run(f"SET plan_cache_mode = force_generic_plan; PREPARE q(int) AS {sql.format('$1')}")
    assert device_joins(explain(db, "EXECUTE q(1)")) == {"products"}
    for size in (3, 18, 3):
        check_device(db, f"EXECUTE q({size})", sql.format(size))
        db.run("UPDATE products SET size = (size + 1) % 20")
    assert db.rows("EXECUTE q(NULL)") == []


@pytest.mark.parametrize("condition", ["size = n", "quantity = n", "size < n AND quantity > n"])
@pytest.mark.parametrize("output", ["count(*), sum(price)", "id"])
def test_rescans(db: Session, output: str, condition: str) -> None:
    inner = (
        f"SELECT {output} FROM sales JOIN products USING (product) WHERE {condition} AND day < '2024-01-20' OFFSET 0"
    )
    check_device(db, f"SELECT * FROM unnest(ARRAY[4, 9, NULL, 4, 99, 2]) n, LATERAL ({inner}) i")


def test_row_security_on_a_side(db: Session) -> None:
    db.run("""
        GRANT SELECT ON sales, products TO alice;
        ALTER TABLE products ENABLE ROW LEVEL SECURITY;
        CREATE POLICY hers ON products TO alice USING (brand IN ('brand 1', 'brand 2') AND size > 0);
        SET ROLE alice""")
    check_both(db)
    assert {brand for brand, *_ in db.rows(BY_BRAND)} == {"brand 1", "brand 2"}
    check_answer(db, "SELECT count(*) FROM sales JOIN products USING (product) WHERE 100 / size > 9")
    check_answer(db, "SELECT count(*) FROM sales s WHERE NOT EXISTS (SELECT FROM products WHERE product = s.product)")


def test_row_security_on_the_fact_table(db: Session) -> None:
    db.run("""
        GRANT SELECT ON sales, products TO alice;
        ALTER TABLE sales ENABLE ROW LEVEL SECURITY;
        CREATE POLICY hers ON sales TO alice USING (shop < 9);
        SET ROLE alice""")
    check_device(db, BY_BRAND)
    check_device(db, SMALL_ONES)


def test_column_privileges_on_a_side(db: Session) -> None:
    db.run("GRANT SELECT ON sales TO alice; GRANT SELECT (product, size) ON products TO alice; SET ROLE alice")
    check_star(db, SCAN, SMALL_ONES, "products")
    check_error(db, BY_BRAND, "42501")
    db.run(f"PREPARE q AS {SMALL_ONES}; EXECUTE q; RESET ROLE; REVOKE SELECT (size) ON products FROM alice")
    db.run("SET ROLE alice")
    assert db.error("EXECUTE q").sqlstate == "42501"


def test_a_side_row_that_no_fact_matches_raises_nothing(db: Session) -> None:
    db.run("INSERT INTO products VALUES (5000, 'unsold', -9, 0)")
    source = "FROM sales JOIN products USING (product)"
    check_answer(db, f"SELECT 100 / (size + 9), count(*) {source} GROUP BY 1")
    check_answer(db, f"SELECT sum(CASE WHEN 100 / (size + 9) > 9 THEN price END) {source}")
    check_error(db, f"SELECT 100 / size, count(*) {source} GROUP BY 1", "22012")


@pytest.mark.parametrize("sql", [FOUR_SIDES, SMALL_ONES], ids=["aggregate", "scan"])
def test_a_worker_that_dies(server: Cluster, db: Session, fresh: Session, sql: str) -> None:
    enlarge_products(db)
    fresh.set("opencl.worker_path", FakeWorker(server, "exit 1").path)
    assert device_joins(explain(fresh, sql))
    assert check_answer(fresh, sql).rows
    assert len(fresh.take_notices("WARNING")) == 1

    fresh.run("RESET opencl.worker_path; SELECT cl_release_context()")
    check_device(fresh, sql)
    worker = fresh.context()["worker_pid"]
    os.kill(worker, signal.SIGKILL)
    wait_for_exit(worker)
    assert check_answer(fresh, sql).rows


def test_changed_facts_and_few_device_bits(db: Session) -> None:
    db.run("UPDATE sales SET product = product + 1 WHERE id % 13 = 0; DELETE FROM sales WHERE id % 17 = 0")
    db.run("INSERT INTO sales (id, product, price) VALUES (0, 1, 'NaN')")
    for bits in (64, 5, 1):
        db.run(f"ALTER INDEX sales_cl SET (device_bits = {bits})")
        check_both(db)
        check_star(db, AGGREGATE, FOUR_SIDES, "products", "shops", "days", "customers")


@pytest.mark.parametrize("indexed", [["sales"], ["early"]], ids=["all", "one"])
def test_partitioned_facts(db: Session, indexed: list[str]) -> None:
    db.run_each(
        """ALTER TABLE sales RENAME TO source;
           CREATE TABLE sales (LIKE source) PARTITION BY RANGE (id);
           CREATE TABLE early PARTITION OF sales FOR VALUES FROM (0) TO (11000);
           CREATE TABLE late PARTITION OF sales DEFAULT;
           INSERT INTO sales TABLE source""",
        *(f"CREATE INDEX ON {table} {COLUMNS}" for table in indexed),
        "VACUUM ANALYZE sales",
    )
    for sql in (BY_BRAND, SMALL_ONES, FOUR_SIDES, f"{SMALL_ONES} AND id < 500"):
        if indexed == ["sales"]:
            check_device(db, sql)
            assert device_joins(explain(db, sql))
        else:
            check_answer(db, sql)
