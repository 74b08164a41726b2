"""UNION, INTERSECT and EXCEPT."""

import pytest

from tests.support.oracle import check_answer, check_node
from tests.support.plans import AGGREGATE, JOIN, analyze
from tests.support.session import Session

pytestmark = pytest.mark.usefixtures("visits")

SITES = "generate_series(1, 3) g"
A, B, C = (f"SELECT ms, browser FROM visits WHERE {condition}" for condition in ("site < 3", "price > 40", "flags = 9"))


def check_wholly(db: Session, sql: str, provider: str = JOIN) -> None:
    plan = check_node(db, provider, sql)
    assert not plan.node_types() & {"SetOp", "Aggregate", "Unique"}, plan


def test_each_operation_alone_and_nested(db: Session) -> None:
    for sql in [
        f"{A} UNION {B}",
        f"{A} INTERSECT {B}",
        f"{A} EXCEPT {B} ORDER BY 2, 1 DESC LIMIT 10",
        f"{A} UNION ALL {B} EXCEPT {C}",
        f"({A} EXCEPT {B}) UNION ({B} INTERSECT ALL {C})",
        f"{A} INTERSECT SELECT max(ms), browser FROM visits GROUP BY 2",
        "SELECT 'slow', source, day + 1 FROM visits WHERE ms > 900 UNION SELECT 'all', browser, day FROM visits",
    ]:
        check_wholly(db, sql)
        assert db.rows(f"EXPLAIN VERBOSE {sql}")


def test_as_a_subquery(db: Session) -> None:
    db.run("SET enable_hashagg = off; SET enable_sort = off")
    for operator in ("UNION", "INTERSECT", "EXCEPT"):
        check_wholly(db, f"SELECT browser, count(*), sum(ms) FROM ({A} {operator} {B}) s GROUP BY 1", AGGREGATE)
        check_node(db, JOIN, f"SELECT (SELECT count(*) FROM ({A} {operator} {B} AND site = g OFFSET 0) s) FROM {SITES}")
        check_answer(db, f"SELECT count(*) FROM visits WHERE (ms, browser) IN ({A} {operator} {B})")


def test_what_must_count_or_convert_is_left_to_postgresql(db: Session) -> None:
    for sql in [
        f"{A} EXCEPT ALL {B}",
        f"{A} INTERSECT ALL {B}",
        f"({A} EXCEPT ALL {B}) UNION {C}",
        "SELECT price FROM visits INTERSECT SELECT site FROM visits",
    ]:
        check_answer(db, sql)
        assert not analyze(db, sql).all(JOIN)


def test_a_value_that_the_index_lacks_makes_it_fall_back(db: Session) -> None:
    db.run("UPDATE visits SET price = 'NaN' WHERE id IN (70, 71)")
    for operator in ("UNION", "INTERSECT", "EXCEPT"):
        sql = f"SELECT price FROM visits WHERE site = 0 {operator} SELECT price FROM visits WHERE site > 0 ORDER BY 1"
        check_answer(db, sql)
        assert analyze(db, sql).fallbacks()
