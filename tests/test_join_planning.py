"""Joins of many tables and of partitions, and the joins that the planner should leave to PostgreSQL."""

import pytest

from tests.support.joins import BY_BRAND, FIVE_TABLES, SALES_INDEX, SMALL_ONES, create_store, tree_node
from tests.support.oracle import check_answer, check_join
from tests.support.plans import AGGREGATE, JOIN, Plan, explain
from tests.support.pushdown import all_operators, device_joins, hash_joins
from tests.support.session import Session

TABLES = [f"t{n}" for n in range(16)]
# The table that each one is joined to, and by which of that one's columns.
SHAPES = {
    "chain": lambda n: f"t{n - 1}.a",
    "snowflake": lambda n: f"t{(n - 1) // 3}.{'abc'[n % 3]}",
}
SEARCHES = {
    "defaults": {},
    "geqo": {"geqo_threshold": 2, "join_collapse_limit": 16, "from_collapse_limit": 16, "geqo_effort": 1},
    "as written": {"join_collapse_limit": 1},
}


def names(plan: Plan) -> list[str]:
    return [operator["Operator"] for operator in all_operators(plan)]


@pytest.mark.parametrize("shape", SHAPES)
def test_sixteen_tables(db: Session, shape: str) -> None:
    for n, table in enumerate(TABLES):
        db.run(f"""
            CREATE TABLE {table} AS SELECT g AS id, nullif((g * 7 + {n}) % 203, 9) AS a, g % 201 AS b, 200 - g AS c
            FROM generate_series(1, 200) g;
            CREATE INDEX ON {table} USING opencl (id, a, b, c);
            ANALYZE {table}""")
    for kinds in (["JOIN"], ["JOIN", "LEFT JOIN", "LEFT JOIN"]):
        joins = " ".join(f"{kinds[n % len(kinds)]} t{n} ON t{n}.id = {SHAPES[shape](n)}" for n in range(1, 16))
        for settings in SEARCHES.values():
            with db.settings(settings):
                groups = check_join(db, f"SELECT t0.a % 5, count(*), sum(t15.b) FROM t0 {joins} GROUP BY 1", *TABLES)
                rows = check_join(db, f"SELECT t0.id, t7.a, t15.c FROM t0 {joins}", *TABLES)
            assert len(hash_joins(groups)) == len(hash_joins(rows)) == 15
            assert tree_node(groups) is groups.one(AGGREGATE) and rows.one(JOIN)["Actual Rows"] > 0


@pytest.mark.parametrize("indexed", ["sales", "early"])
def test_a_partitioned_table(db: Session, indexed: str) -> None:
    create_store(db)
    db.run_each(
        f"""ALTER TABLE sales RENAME TO source;
            CREATE TABLE sales (LIKE source) PARTITION BY RANGE (id);
            CREATE TABLE early PARTITION OF sales FOR VALUES FROM (0) TO (3500);
            CREATE TABLE late AS SELECT price, quantity, customer, day, shop, product, id FROM source WHERE false;
            ALTER TABLE sales ATTACH PARTITION late DEFAULT;
            INSERT INTO sales TABLE source;
            CREATE INDEX ON {indexed} {SALES_INDEX}""",
        "VACUUM ANALYZE sales",
    )
    for sql in (
        BY_BRAND,
        SMALL_ONES,
        FIVE_TABLES,
        "SELECT a.id, b.customer FROM sales a JOIN sales b ON a.id = b.id + 9",
    ):
        inputs = names(check_join(db, sql))
        assert "Scan" in inputs and ("Heap Input" in inputs) == (indexed == "early")
    pruned = names(check_join(db, f"{SMALL_ONES} AND id BETWEEN 1 AND 500"))
    assert pruned.count("Scan") == 1 and "Heap Input" not in pruned


def test_two_partitioned_tables(db: Session) -> None:
    for table, step in (("a", 2), ("b", 3)):
        db.run(f"CREATE TABLE {table} (k int, v int, note text) PARTITION BY HASH (k)")
        for n in range(3):
            db.run(f"CREATE TABLE {table}{n} PARTITION OF {table} FOR VALUES WITH (MODULUS 3, REMAINDER {n})")
        db.run(f"""
            INSERT INTO {table} SELECT nullif(g % 400 * {step}, 6), g, 'note ' || g FROM generate_series(1, 600) g;
            CREATE INDEX ON {table} USING opencl (k, v);
            ANALYZE {table}""")
    for kind in ("JOIN", "FULL JOIN"):
        rows = f"SELECT a.v, a.note, b.note FROM a {kind} b USING (k)"
        groups = f"SELECT a.k, count(*), sum(b.v) FROM a {kind} b USING (k) GROUP BY 1"
        check_join(db, rows)
        check_join(db, groups)
        # PostgreSQL discards all other paths for the rows of a join that it can make partition by partition.
        with db.settings({"enable_partitionwise_join": "on", "enable_partitionwise_aggregate": "on"}):
            check_answer(db, rows)
            check_join(db, groups)


def test_the_planner_chooses_by_cost(db: Session) -> None:
    """A look-up of a few rows keeps its nested loop over B-trees, and a join of all rows goes to the device."""
    db.run_each(
        """CREATE TABLE parents AS SELECT g AS id, g % 10 AS kind FROM generate_series(1, 10000) g;
           CREATE TABLE children AS SELECT g AS id, g % 10000 + 1 AS parent FROM generate_series(1, 60000) g;
           ALTER TABLE parents ADD PRIMARY KEY (id);
           CREATE INDEX ON children (parent);
           CREATE INDEX ON parents USING opencl (id, kind);
           CREATE INDEX ON children USING opencl (id, parent)""",
        "VACUUM ANALYZE parents, children",
        "SET enable_seqscan = on",
    )
    source = "FROM parents p JOIN children c ON c.parent = p.id"
    by_kind = f"SELECT kind, sum(c.id) {source} GROUP BY kind"
    check_answer(db, by_kind)
    assert device_joins(explain(db, by_kind)) == {"p", "c"}
    for sql in (
        f"SELECT c.id, kind {source} WHERE p.id = 7",
        f"SELECT count(*) {source} WHERE p.id IN (7, 8, 9)",
        f"SELECT c.id, kind {source} WHERE p.id < 4 ORDER BY c.id LIMIT 3",
    ):
        plan = explain(db, sql)
        assert "Nested Loop" in plan.node_types() and not plan.uses_device(), plan
    assert not explain(db, f"SELECT c.id, kind {source} LIMIT 1").uses_device()


def test_a_dear_condition_of_an_index_scan_counts_as_time(db: Session) -> None:
    """Only the pages of a cached index scan take less time than their cost says."""
    db.run_each(
        """CREATE TABLE parts AS SELECT g AS id, g % 500 AS kind FROM generate_series(1, 20000) g;
           CREATE TABLE stock AS SELECT g AS id, g % 20000 AS part, g * 9 AS amount FROM generate_series(1, 80000) g;
           CREATE TABLE sold AS SELECT g AS id, g % 80000 AS stock FROM generate_series(1, 200000) g;
           CREATE INDEX ON stock (part);
           CREATE INDEX ON parts USING opencl (id, kind);
           CREATE INDEX ON stock USING opencl (id, part, amount);
           CREATE INDEX ON sold USING opencl (id, stock)""",
        "VACUUM ANALYZE parts, stock, sold",
        "SET enable_seqscan = on",
    )
    sql = """SELECT s.id FROM parts p JOIN stock s ON s.part = p.id
             WHERE kind = 7 AND amount > (SELECT sum(id) FROM sold WHERE sold.stock = s.id)"""
    with db.settings({"opencl.enabled": "off"}):
        plain = explain(db, sql)
    assert {"Index Scan", "Bitmap Heap Scan"} & set(plain.node_types()), plain
    check_answer(db, sql)
    plan = explain(db, sql)
    assert device_joins(plan) == {"p", "s", "sold"}, plan
    assert plan.root["Total Cost"] < 20_000 < plain.root["Total Cost"] / 10, plan
