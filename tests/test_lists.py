"""A list under ANY or ALL is hashed, sorted or reduced once, and then serves every entry of a dictionary."""

import itertools

import pytest

from tests.support.extensions import require_extension
from tests.support.oracle import check_scan
from tests.support.session import Session

CASELESS = "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
LISTS = ["{}", "{b}", "{b,b,B}", "{d,b,c,b}", "{b,NULL,d}", "{B,b,zz,d}"]


@pytest.mark.parametrize(
    ("declaration", "column", "element"),
    [
        ("text", "v", "text"),
        ("text COLLATE caseless", "v", "text"),
        ("char(3) COLLATE caseless", "v", "bpchar"),
        ("char(3) COLLATE caseless", "v::text", "text"),
        ("letter", "v", "letter"),
        ("citext", "v", "citext"),
        ("tsvector", "v", "tsvector"),
    ],
)
def test_every_comparison_and_quantifier(db: Session, declaration: str, column: str, element: str) -> None:
    if declaration == "citext":
        require_extension(db, "citext")
    if "caseless" in declaration:
        db.run(CASELESS)
    db.run(f"""
        CREATE TYPE letter AS ENUM ('zz', 'd', 'a', 'B', 'c', 'b', 'e');
        CREATE TABLE t (id serial, v {declaration});
        INSERT INTO t (v) VALUES ('a'), ('b'), ('B'), ('c'), ('d'), ('e'), (NULL);
        CREATE INDEX ON t USING opencl (id, v)""")
    for operator, quantifier, values in itertools.product(["=", "<>", "<", ">="], ["ANY", "ALL"], LISTS):
        condition = f"{column} {operator} {quantifier} ('{values}'::{element}[])"
        for truth in ("TRUE", "FALSE"):
            plan = check_scan(db, f"SELECT id FROM t WHERE ({condition}) IS {truth}", may_skip=True)
            assert plan.decided_on_device(), condition


@pytest.mark.parametrize("value", ["to_jsonb(%s)", "(%s)::text::tsvector"], ids=["hashed", "sorted"])
@pytest.mark.parametrize("test", ["= ANY", "<> ALL", "> ALL"])
def test_a_long_list_and_a_large_dictionary(db: Session, value: str, test: str) -> None:
    """Comparing each of the entries with each of the elements would take two billion calls."""
    db.run(f"""
        CREATE TABLE t AS SELECT g AS id, {value % "g"} AS v FROM generate_series(1, 40000) g;
        CREATE INDEX ON t USING opencl (id, v);
        CREATE TABLE list AS SELECT {value % "2 * g"} AS v FROM generate_series(1, 50000) g""")
    by_set = "v > (SELECT v FROM list ORDER BY v DESC LIMIT 1)" if test == "> ALL" else "id % 2 = 0"
    want = db.value(f"SELECT count(*) FROM t WHERE {by_set}")
    before = db.launches()
    assert db.value(f"SELECT count(*) FROM t WHERE v {test} (ARRAY(SELECT v FROM list))") == want
    assert db.launches() > before
