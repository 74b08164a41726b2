"""Each kind of hash join, on NULL, duplicate and missing keys, and with further conditions."""

import pytest

from tests.support.joins import create_pair, tree_node
from tests.support.oracle import check_error, check_join
from tests.support.plans import AGGREGATE, JOIN
from tests.support.pushdown import join_kinds
from tests.support.session import Session

# Each kind has the name that its plan shows, its source, and the columns of its rows.
KINDS = {
    "inner": ("Inner", "l JOIN r ON {}", "l.id, r.id, r.w"),
    "left": ("Left", "l LEFT JOIN r ON {}", "l.id, r.id, r.w"),
    "right": ("Left", "l RIGHT JOIN r ON {}", "l.id, r.id, l.w"),
    "full": ("Full", "l FULL JOIN r ON {}", "l.id, r.id, l.w, r.x"),
    "semi": ("Semi", "l WHERE EXISTS (SELECT FROM r WHERE {})", "l.id, l.w"),
    "anti": ("Anti", "l WHERE NOT EXISTS (SELECT FROM r WHERE {})", "l.id, l.w"),
}
CONDITIONS = {
    "unique keys": "l.id = r.id",
    "duplicates on one side": "l.id = r.k",
    "duplicates on both": "l.k = r.k",
    "three keys": "l.k = r.k AND l.j = r.j AND l.w = r.w",
    "expressions": "l.k * 2 + l.j = r.id % 97",
    "strings": "l.w = r.w AND l.j = r.j",
    "a condition on the pair": "l.k = r.k AND l.x < r.x",
    "alternatives on the pair": "l.k = r.k AND (l.j <> r.j OR r.x IS NULL OR l.w LIKE '%3')",
    "a condition on each side": "l.k = r.k AND l.j > 2 AND r.x > 9",
    "no match": "l.k = r.id",
}


@pytest.fixture(autouse=True)
def pair(db: Session) -> None:
    create_pair(db)


@pytest.mark.parametrize("kind", KINDS)
def test_rows_and_groups(db: Session, kind: str) -> None:
    name, source, columns = KINDS[kind]
    counts = ", ".join(f"count({column})" for column in columns.split(", "))
    for condition in CONDITIONS.values():
        joined = source.format(condition)
        rows = check_join(db, f"SELECT {columns} FROM {joined}", "l", "r")
        groups = check_join(db, f"SELECT l.j, count(*), sum(l.x), {counts} FROM {joined} GROUP BY 1", "l", "r")
        assert rows.all(JOIN) and groups.all(AGGREGATE), condition
        # PostgreSQL may make a semi-join's side unique, and then join it.
        assert join_kinds(rows) == [name] or kind == "semi", rows
        assert tree_node(rows)["Heap Fetches"] == tree_node(groups)["Heap Fetches"] == 0


@pytest.mark.parametrize("kind", KINDS)
def test_sides_without_rows_or_without_keys(db: Session, kind: str) -> None:
    _, source, columns = KINDS[kind]
    for change in ("UPDATE r SET k = NULL", "DELETE FROM r", "TRUNCATE r", "INSERT INTO r TABLE l; TRUNCATE l"):
        db.run(change)
        for selected in (columns, "count(*), sum(l.x)"):
            check_join(db, f"SELECT {selected} FROM {source.format('l.k = r.k')}", may_skip=True)


@pytest.mark.parametrize(
    ("operand", "subquery", "has_rows"),
    [
        ("k", "SELECT k FROM r", False),
        ("k", "SELECT k FROM r WHERE k IS NOT NULL", True),
        ("k", "SELECT k FROM r WHERE x < 0", True),
        ("id", "SELECT k FROM r WHERE k IS NULL", False),
        ("w", "SELECT w FROM r WHERE w > 'word 3'", True),
        ("k", "SELECT k FROM r WHERE r.id = l.id + 200", True),
    ],
    ids=["a NULL", "no NULL", "no row", "only NULLs", "strings", "correlated"],
)
def test_not_in_has_its_rule_for_null(db: Session, operand: str, subquery: str, has_rows: bool) -> None:
    sql = f"SELECT id FROM l WHERE {operand} NOT IN ({subquery})"
    check_join(db, sql, "l", "r")
    assert bool(db.rows(sql)) == has_rows
    check_join(db, f"SELECT count(*), sum(id) FROM l WHERE ({operand} IN ({subquery})) IS NULL", "l", "r")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT l.id FROM l LEFT JOIN r USING (k) WHERE r.id IS NULL",
        "SELECT l.id, r.id FROM l LEFT JOIN r USING (k) WHERE coalesce(r.x, 0) < l.x",
        "SELECT k, count(*) FROM l FULL JOIN r USING (k) GROUP BY k",
        "SELECT count(one), sum(y) FROM l LEFT JOIN (SELECT id, 1 AS one, coalesce(k, 5) AS y FROM r) s USING (id)",
        "SELECT l.id, r.id, m.id FROM l LEFT JOIN r USING (id) LEFT JOIN l m ON m.id = r.k",
        "SELECT l.id, r.id, m.id FROM l LEFT JOIN (r JOIN l m ON m.id = r.k) ON r.id = l.id",
        "SELECT l.id, r.id, m.id FROM l FULL JOIN r USING (id) FULL JOIN r m ON m.k = coalesce(l.k, r.k)",
    ],
)
def test_what_reads_the_nulls_of_an_outer_join(db: Session, sql: str) -> None:
    check_join(db, sql)


def test_self_joins(db: Session) -> None:
    check_join(db, "SELECT a.id, b.id FROM l a JOIN l b ON a.k = b.k AND a.id < b.id WHERE a.j = 1", "a", "b")
    ancestors = "l a JOIN l b ON b.id = a.k LEFT JOIN l c ON c.id = b.j AND c.x > 10"
    check_join(db, f"SELECT b.w, count(*), sum(c.x) FROM {ancestors} GROUP BY 1", "a", "b", "c")


@pytest.mark.parametrize("condition", ["true", "l.k < r.k", "l.k IS NOT DISTINCT FROM r.k", "l.k = r.k OR l.j = r.j"])
def test_a_join_without_an_equality(db: Session, condition: str) -> None:
    check_join(db, f"SELECT count(*), sum(l.x) FROM l JOIN r ON {condition} WHERE r.id > 880", "l", "r")


def test_a_condition_within_not_exists_joins_no_other_table(db: Session) -> None:
    absent = "SELECT FROM r p WHERE p.k = l.k AND l.j = r.j"
    check_join(db, f"SELECT count(*) FROM l, r WHERE r.id < 605 AND NOT EXISTS ({absent})")


def test_a_row_without_a_match_raises_nothing(db: Session) -> None:
    db.run("INSERT INTO r VALUES (5000, 5000, -9)")
    source = "FROM l JOIN r USING (k)"
    check_join(db, f"SELECT 100 / (r.j + 9), count(*) {source} GROUP BY 1")
    check_join(db, f"SELECT sum(CASE WHEN 100 / (r.j + 9) > 9 THEN l.x END) {source}")
    check_error(db, f"SELECT 100 / r.j, count(*) {source} GROUP BY 1", "22012")
