"""A declined query's notice names every cause and its remedy, once for each index that the user has made."""

import pytest

from tests.support.plans import AGGREGATE, explain
from tests.support.session import Session
from tests.support.tables import create_items, create_partitioned_items


@pytest.fixture(autouse=True)
def explained(db: Session) -> None:
    db.set("opencl.explain_declined", "on")


def reason(db: Session, sql: str) -> str:
    db.notices.clear()
    explain(db, sql)
    [notice] = db.take_notices("NOTICE")
    return notice.message


def test_all_missing_columns_are_named_with_the_remedy(db: Session) -> None:
    db.run(
        "CREATE TABLE t AS SELECT g a, g b, g c, g d FROM generate_series(1, 100) g; CREATE INDEX ON t USING opencl (a)"
    )
    assert reason(db, "SELECT d, sum(c) FROM t WHERE b > 5 GROUP BY d") == (
        'opencl index "t_a_idx" was not used: b, d and c are not columns of the index on t. '
        "cl_advise gives the CREATE INDEX statement that would serve."
    )


def test_causes_of_different_kinds_come_together(db: Session) -> None:
    create_items(db)
    words = reason(db, "SELECT bit_xor(k), sum(spare) FROM items WHERE random() < k")
    for cause in ("bit_xor(k) is not an aggregate", "spare is not a column", "calls a volatile function"):
        assert cause in words


def test_a_join_names_what_each_table_lacks_and_not_its_cost(db: Session) -> None:
    create_items(db)
    db.run("CREATE TABLE plain AS SELECT * FROM items; ANALYZE plain; SET enable_seqscan = on")
    words = reason(db, "SELECT plain.label, sum(items.spare) FROM items JOIN plain USING (id) GROUP BY 1")
    assert "spare is not a column of the index on items" in words
    assert "plain has no opencl index with id and label" in words
    assert "cost" not in words


@pytest.mark.parametrize(
    ("policy", "sql", "cause"),
    [
        ("spare IS NULL", "SELECT * FROM items WHERE label LIKE '%3'", "is not leakproof, so row security keeps it"),
        ("spare IS NULL", "SELECT count(*) FROM items", "row security reads spare"),
    ],
)
def test_row_security_is_named(db: Session, policy: str, sql: str, cause: str) -> None:
    create_items(db)
    db.run(f"""
        ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON items USING ({policy});
        GRANT SELECT ON items TO alice; SET ROLE alice""")
    assert cause in reason(db, sql)


def test_a_partitioned_index_gets_one_notice(db: Session) -> None:
    create_partitioned_items(db)
    db.run("CREATE INDEX items_cl ON items USING opencl (id, k)")
    words = reason(db, "SELECT label, sum(amount) FROM items GROUP BY 1")
    assert words.startswith(
        'opencl index "items_cl" was not used: label and amount are not columns of the index on items.'
    )


@pytest.mark.parametrize("is_vacuumed", [False, True])
def test_an_empty_partition_does_not_earn_the_plan_an_opencl_aggregate(db: Session, is_vacuumed: bool) -> None:
    create_partitioned_items(db)
    db.run("CREATE TABLE future PARTITION OF items FOR VALUES FROM (9000) TO (9999)")
    db.run("CREATE INDEX ON future USING opencl (k)")
    if is_vacuumed:
        db.run("VACUUM ANALYZE items")
    sql = "SELECT k, count(*) FROM items GROUP BY k"
    assert "and 3 more have no opencl index" in reason(db, sql)
    assert not explain(db, sql).all(AGGREGATE)
    db.run("CREATE INDEX ON items USING opencl (k)")
    assert explain(db, sql).all(AGGREGATE)
