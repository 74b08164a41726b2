"""Correlated subqueries, which the device computes for all keys at once."""

import pytest

from tests.support.joins import create_pair, force_joins
from tests.support.oracle import check_answer, check_error, check_join
from tests.support.plans import Plan, explain
from tests.support.pushdown import join_kinds
from tests.support.session import Session

CONDITIONS = {
    "a sum": "x * 3 > (SELECT sum(x) FROM r WHERE r.k = l.k)",
    "two keys": "x >= (SELECT min(x) FROM r WHERE r.k = l.k AND r.j = l.j AND r.id > 620)",
    "the same table": "x = (SELECT max(x) FROM l m WHERE m.w = l.w)",
    "a count of no rows is zero": "(SELECT count(*) FROM r WHERE r.k = l.k) = 0",
    "an expression of no rows": "(SELECT count(j) + coalesce(sum(j), 4) FROM r WHERE r.k = l.k) = j",
    "a sum of no rows is NULL": "(SELECT sum(j) FROM r WHERE r.k = l.k) IS NULL",
    "having": "(SELECT count(*) FROM r WHERE r.k = l.k HAVING count(*) < 4) IS NOT NULL",
    "no group": "(SELECT count(*) FROM r WHERE r.k = l.k GROUP BY r.k) IS NULL",
    "one row": "j < (SELECT r.j FROM r WHERE r.id = l.id + 100)",
    "a constant of no row": "(SELECT 1 FROM r WHERE r.id = l.id) IS NULL",
    "a scalar under OR": "j = 1 OR x > (SELECT avg(x) FROM r WHERE r.k = l.k)",
    "EXISTS under OR": "j = 1 OR EXISTS (SELECT FROM r WHERE r.k = l.k AND r.x > l.x)",
    "NOT EXISTS under OR": "j = 1 OR NOT EXISTS (SELECT FROM r WHERE r.w = l.w AND r.k = l.k)",
    "two under OR": "EXISTS (SELECT FROM r WHERE r.id = l.id) OR k IN (SELECT k FROM r WHERE r.j = l.j)",
    "in CASE": "CASE WHEN EXISTS (SELECT FROM r WHERE r.k = l.k) THEN j ELSE 0 END > 2",
    "nested": """j > (SELECT count(*) FROM r
                      WHERE r.k = l.k AND (r.j = 0 OR EXISTS (SELECT FROM l m WHERE m.id = r.id)))""",
    "a join inside": "id > (SELECT sum(m.j) FROM r JOIN l m USING (w) WHERE r.k = l.k)",
}


@pytest.fixture(autouse=True)
def pair(db: Session) -> None:
    create_pair(db)


def runs_a_subplan(plan: Plan) -> bool:
    return any(node.get("Parent Relationship") == "SubPlan" and node["Actual Loops"] for node in plan.nodes())


@pytest.mark.parametrize("condition", CONDITIONS.values(), ids=CONDITIONS)
def test_in_a_condition(db: Session, condition: str) -> None:
    rows = check_join(db, f"SELECT id FROM l WHERE {condition}")
    groups = check_join(db, f"SELECT j, count(*), sum(x) FROM l WHERE {condition} GROUP BY j")
    assert 0 < rows.root["Actual Rows"] < 700
    assert not runs_a_subplan(rows) and not runs_a_subplan(groups)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT j, sum((SELECT count(*) FROM r WHERE r.k = l.k)) FROM l GROUP BY j",
        "SELECT count(*) FILTER (WHERE EXISTS (SELECT FROM r WHERE r.k = l.k)) FROM l",
        "SELECT l.id, r.id FROM l JOIN r USING (k) WHERE l.x + r.x > (SELECT max(x) FROM l m WHERE m.j = r.j)",
    ],
    ids=["an aggregate's argument", "a filter", "above a join"],
)
def test_in_other_places(db: Session, sql: str) -> None:
    assert not runs_a_subplan(check_join(db, sql))


def test_several_rows_raise_an_error(db: Session) -> None:
    for selected in ("id", "count(*)"):
        sql = f"SELECT {selected} FROM l WHERE j = (SELECT j FROM r WHERE r.k = l.k)"
        assert join_kinds(explain(db, sql)) == ["Single"]
        check_error(db, sql, "21000")


def test_several_rows_for_a_key_that_no_row_has_raise_nothing(db: Session) -> None:
    db.run("INSERT INTO r (id, j) VALUES (900, 1), (NULL, 1), (NULL, 2)")
    check_join(db, "SELECT id FROM l WHERE j = (SELECT j FROM r WHERE r.id = l.id)")


@pytest.mark.parametrize(
    "subquery",
    [
        "SELECT j FROM r WHERE r.k = l.k",
        "SELECT sum(100 / (r.k - 30)) FROM r WHERE r.k = l.k",
        "SELECT 100 / count(*) FROM r WHERE r.k = l.k + 100",
    ],
    ids=["several rows", "an error in a row", "an error in the total"],
)
def test_a_subquery_that_no_row_reaches_raises_nothing(db: Session, subquery: str) -> None:
    for condition in (f"id > 0 OR j = ({subquery})", f"CASE WHEN id < 0 THEN ({subquery}) ELSE j END = 1"):
        assert check_answer(db, f"SELECT id FROM l WHERE {condition}").rows
        check_answer(db, f"SELECT count(*) FROM l WHERE {condition}")
    assert db.error(f"SELECT count(*) FROM l WHERE id < 0 OR j = ({subquery})").sqlstate in ("21000", "22012")


def test_an_uncorrelated_subquery_runs_only_if_a_row_reaches_it(db: Session) -> None:
    sql = "SELECT count(*) FROM l JOIN r USING (k) WHERE l.id > {} OR r.j = (SELECT g FROM generate_series(1, 2) g)"
    force_joins(db)
    check_answer(db, sql.format(0))
    check_error(db, sql.format(300), "21000")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM l WHERE (k, j) NOT IN (SELECT k, j FROM r WHERE id < 610)",
        "SELECT id FROM l WHERE x > ALL (SELECT x FROM r WHERE r.k = l.k)",
        "SELECT id FROM l WHERE j < (SELECT count(*) FROM r WHERE r.k < l.k AND r.j = 1) AND id < 50",
        "SELECT id FROM l WHERE j = (SELECT j FROM r WHERE r.k = l.k ORDER BY id LIMIT 1) AND id < 50",
        "SELECT id FROM l WHERE w < (SELECT max(w) FROM r WHERE r.k = l.k) AND id < 50",
        "SELECT id, (SELECT count(*) FROM r WHERE r.k = l.k) FROM l WHERE id < 50",
    ],
)
def test_other_subqueries_keep_their_meaning(db: Session, sql: str) -> None:
    check_answer(db, sql)
