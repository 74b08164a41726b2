"""EXPLAIN shows the device's operators, and with ANALYZE the rows that each has given."""

import re
from xml.etree import ElementTree

import pytest

from tests.support.oracle import check_aggregate, check_join, check_scan, expected
from tests.support.plans import AGGREGATE, SCAN, Node, explain
from tests.support.pushdown import hash_joins, joined_inputs, operator_names, operators
from tests.support.sales import BUFFERED, SALES, create_sales
from tests.support.session import Session

GROUPS = "SELECT buyer, sum(price) FROM sales WHERE units > 5 GROUP BY buyer"
TOP = f"{GROUPS} HAVING count(*) > 3 ORDER BY 2 DESC, 1 LIMIT 4"
TOP_OPERATORS = ["Top-N", "Filter", "Groups", "Aggregate", "Filter", "Scan"]


@pytest.fixture(autouse=True)
def sales(db: Session) -> None:
    create_sales(db)


def counted(node: Node) -> list[tuple[str, int]]:
    assert all(operator["Time"] >= 0 for operator in operators(node))
    return [(operator["Operator"], operator["Rows"]) for operator in operators(node)]


def count(session: Session, sql: str) -> int:
    return len(expected(session, sql).rows)


def text(session: Session, options: str, sql: str) -> str:
    return "\n".join(line for (line,) in session.answer(f"EXPLAIN ({options}) {sql}").rows)


def test_each_operator_counts_its_rows(db: Session) -> None:
    plan = check_aggregate(db, TOP)
    rows, groups = count(db, "SELECT FROM sales WHERE units > 5"), count(db, GROUPS)
    assert counted(plan.one(SCAN)) == [("Aggregate", groups), ("Filter", rows), ("Scan", SALES)]
    passed = count(db, f"{GROUPS} HAVING count(*) > 3")
    assert counted(plan.one(AGGREGATE)) == [("Top-N", 4), ("Filter", passed), ("Groups", groups)]


def test_several_passes_count_each_group_once(db: Session) -> None:
    db.set("opencl.memory_limit", "1MB")
    node = check_aggregate(db, TOP).one(AGGREGATE)
    assert node["Passes"] > 2
    assert counted(node)[1:] == [("Filter", count(db, f"{GROUPS} HAVING count(*) > 3")), ("Groups", count(db, GROUPS))]


def test_a_scan(db: Session) -> None:
    sql = "SELECT id FROM sales WHERE shop = 3"
    rows = count(db, sql)
    assert counted(check_scan(db, sql).one(SCAN)) == [("Project", rows), ("Filter", rows), ("Scan", SALES)]


@pytest.mark.parametrize(("test", "name"), [("EXISTS", "Hash Semi Join"), ("NOT EXISTS", "Hash Anti Join")])
def test_joins(db: Session, test: str, name: str) -> None:
    db.run("CREATE TABLE shops AS SELECT g % 4 + 1 AS number FROM generate_series(1, 8) g; ANALYZE shops")
    rows = f"FROM sales WHERE {test} (SELECT FROM shops WHERE number = shop AND number < units)"
    plan = check_join(db, f"SELECT sum(units) {rows}")
    [join] = hash_joins(plan)
    assert (join["Operator"], join["Detail"]) == (name, "on shop = number AND (number < units)")
    assert {alias: leaf["Rows"] for alias, leaf in joined_inputs(plan).items()} == {"sales": SALES, "shops": 8}
    assert join["Time"] >= 0


def test_without_analyze_there_are_only_names(db: Session) -> None:
    launches, plan = db.launches(), explain(db, TOP)
    assert db.launches() == launches
    found = operators(plan.one(AGGREGATE)) + operators(plan.one(SCAN))
    assert [operator["Operator"] for operator in found] == TOP_OPERATORS
    assert all(set(operator) <= {"Operator", "Input"} for operator in found)


def test_text_is_an_indented_tree(db: Session) -> None:
    assert re.search(r"( +)Device Plan:\n\1  Top-N\n\1    Filter\n\1      Groups\n", text(db, "COSTS OFF", TOP))
    assert re.search(r" Top-N \(time=[\d.]+ ms, rows=4\)\n", text(db, "ANALYZE", TOP))
    assert " Top-N (rows=4)\n" in text(db, "ANALYZE, TIMING OFF", TOP)


def test_xml_and_yaml_nest_the_operators(db: Session) -> None:
    root = ElementTree.fromstring(text(db, "ANALYZE, FORMAT XML", TOP))
    assert [element.text for element in root.findall(".//{*}Operator")] == TOP_OPERATORS
    assert root.findtext(".//{*}Device-Plan/{*}Input/{*}Input/{*}Operator") == "Groups"
    found = re.findall(r'( +)Operator: "(.*)"', text(db, "ANALYZE, FORMAT YAML", TOP))
    assert [name for _, name in found] == TOP_OPERATORS
    assert len(found[0][0]) < len(found[1][0]) < len(found[2][0])


def test_only_an_aggregate_with_a_buffer_shows_one(db: Session) -> None:
    few = check_aggregate(db, "SELECT shop, count(*) FROM sales GROUP BY shop").one(AGGREGATE)
    many = check_aggregate(db, TOP).one(AGGREGATE)
    assert not {"Passes", "Buffer Bytes"} & set(few)
    assert many["Passes"] == 1
    assert many["Buffer Bytes"] > 0


def test_row_security_hides_the_counts(db: Session) -> None:
    db.run("""
        ALTER TABLE sales ENABLE ROW LEVEL SECURITY;
        CREATE POLICY some_shops ON sales USING (shop < 8);
        GRANT SELECT ON sales TO alice;
        SET ROLE alice""")
    plans = [check_aggregate(db, sql) for sql in BUFFERED.values()]
    plans.append(check_scan(db, "SELECT id FROM sales WHERE units > 5"))
    for node in (node for plan in plans for node in plan.all(SCAN) + plan.all(AGGREGATE)):
        assert operator_names(node)
        assert all(set(operator) <= {"Operator", "Input"} for operator in operators(node)), node
        assert not {"Passes", "Buffer Bytes", "Rows Read from Index"} & set(node), node
