"""Each table of a join has its own row security, privileges and predicate locks."""

import pytest

from tests.support.joins import BY_BRAND, SMALL_ONES, check_products, create_store, force_joins, index_products
from tests.support.oracle import check_answer, check_error, check_join
from tests.support.plans import analyze
from tests.support.pushdown import all_operators, device_joins
from tests.support.session import Session

IN_A_SUBQUERY = """
    SELECT count(*) FROM sales s WHERE price > (SELECT max(cost) FROM products p WHERE p.product = s.product)"""


@pytest.fixture(autouse=True, params=["one index", "two"])
def store(db: Session, request: pytest.FixtureRequest) -> None:
    create_store(db)
    if request.param == "two":
        index_products(db)


def secure(db: Session, table: str, policy: str) -> None:
    db.run(f"""
        GRANT SELECT ON sales, products, shops TO alice;
        ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;
        CREATE POLICY hers ON {table} TO alice USING ({policy})""")


def test_a_policy_on_the_small_table(db: Session) -> None:
    secure(db, "products", "brand IN ('brand 1', 'brand 2') AND size > 0")
    db.run("SET ROLE alice")
    check_products(db)
    assert {brand for brand, *_ in db.rows(BY_BRAND)} == {"brand 1", "brand 2"}
    check_join(db, IN_A_SUBQUERY)
    check_join(db, "SELECT count(*), count(size) FROM sales LEFT JOIN products USING (product)")
    check_join(db, "SELECT count(*) FROM sales s WHERE NOT EXISTS (SELECT FROM products WHERE product = s.product)")
    # Only hidden rows would raise an error.
    check_join(db, "SELECT count(*) FROM sales JOIN products USING (product) WHERE 100 / size > 9")


@pytest.mark.parametrize(
    "policy", ["abs(product) % 3 > 0", "product IN (SELECT shop FROM shops WHERE region < 'region 3')"]
)
def test_a_policy_on_each_table(db: Session, policy: str) -> None:
    secure(db, "sales", "shop < 9")
    secure(db, "products", policy)
    db.run("SET ROLE alice")
    for sql in (BY_BRAND, SMALL_ONES, IN_A_SUBQUERY):
        check_join(db, sql)


def test_a_policy_that_only_postgresql_can_evaluate(db: Session) -> None:
    secure(db, "products", "size > 2 AND hashint8(product) > 0")
    db.run("SET ROLE alice")
    check_join(db, BY_BRAND)
    check_answer(db, IN_A_SUBQUERY)


def test_explain_counts_no_hidden_row(db: Session) -> None:
    secure(db, "products", "size > 9")
    db.run("SET ROLE alice")
    for sql in (BY_BRAND, "SELECT id, brand FROM sales JOIN products USING (product)"):
        plan = check_join(db, sql)
        assert not any("Rows" in operator for operator in all_operators(plan)), plan
        assert not any("Segments Skipped" in node for node in plan.nodes()), plan


@pytest.mark.parametrize("source", ["products", "barrier"])
def test_a_users_function_sees_no_hidden_row(db: Session, source: str) -> None:
    db.run("""
        CREATE VIEW barrier WITH (security_barrier) AS SELECT * FROM products WHERE size > 9;
        GRANT SELECT ON barrier TO alice;
        CREATE FUNCTION shows(size int) RETURNS boolean IMMUTABLE STRICT PARALLEL SAFE COST 0.001 LANGUAGE plpgsql
            AS $$ BEGIN RAISE NOTICE '%', size; RETURN size < 15; END $$""")
    secure(db, "products", "size > 9")
    db.run("SET ROLE alice")
    force_joins(db)
    check_answer(db, f"SELECT count(*) FROM sales JOIN {source} USING (product) WHERE shows(size)")
    assert min(int(notice.message) for notice in db.take_notices("NOTICE")) == 10


def test_a_cached_plan_follows_the_role(db: Session) -> None:
    secure(db, "products", "size > 9")
    force_joins(db)
    db.run(f"SET plan_cache_mode = force_generic_plan; PREPARE q AS {SMALL_ONES}")
    assert db.rows("EXECUTE q")
    db.run("SET ROLE alice")
    assert db.rows("EXECUTE q") == []


def test_privileges(db: Session) -> None:
    force_joins(db)
    db.run("GRANT SELECT ON sales TO alice; SET ROLE alice")
    for sql in (
        SMALL_ONES,
        IN_A_SUBQUERY,
        "SELECT count(*) FROM sales JOIN (SELECT DISTINCT size FROM products) p ON size = id",
    ):
        check_error(db, sql, "42501")
    db.run("RESET ROLE; GRANT SELECT (product, size) ON products TO alice; SET ROLE alice")
    check_join(db, SMALL_ONES)
    check_error(db, BY_BRAND, "42501")
    check_error(db, IN_A_SUBQUERY, "42501")
    db.run(f"PREPARE q AS {SMALL_ONES}; EXECUTE q; RESET ROLE; REVOKE SELECT (size) ON products FROM alice")
    db.run("SET ROLE alice")
    assert db.error("EXECUTE q").sqlstate == "42501"


@pytest.mark.parametrize("sql", [BY_BRAND, IN_A_SUBQUERY], ids=["join", "subquery"])
def test_serializable_sees_a_conflict_on_each_table(db: Session, other: Session, sql: str) -> None:
    """Only the device reads, because PostgreSQL's own plan would take the locks for it."""
    force_joins(db)
    for number, write in enumerate(
        [
            "INSERT INTO products VALUES (210, 'late', 1, 0)",
            "DELETE FROM products WHERE product = 21",
            "INSERT INTO sales (id, product, price) VALUES (0, 21, 99)",
            "UPDATE sales SET price = 0 WHERE product = 21",
        ]
    ):
        for session in (db, other):
            session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
        plan = analyze(db, sql)
        assert len(device_joins(plan)) == 2 and not plan.fallbacks(), plan
        other.run(f"SELECT count(*) FROM shops; {write}")
        db.run(f"INSERT INTO shops VALUES ({100 + number}, 'late'); COMMIT")
        assert other.error("COMMIT").sqlstate == "40001", write
