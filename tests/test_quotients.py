"""Comparisons with a numeric quotient, which the device approximates and PostgreSQL decides where they are close."""

import pytest

from tests.support.joins import force_joins, tree_node
from tests.support.oracle import check_answer, check_error, check_join
from tests.support.session import Session

AVERAGE = "(SELECT {} FROM t s WHERE s.k = t.k)"


@pytest.fixture(autouse=True)
def table(db: Session) -> None:
    """Each `k` has three rows. The `even` ones of a key average to one of them, and the `third` ones to a third."""
    db.run_each(
        """CREATE TABLE t AS
           SELECT g AS id, g / 3 AS k, ((g / 3 - 50) * 0.1 + g % 3 - 1)::numeric(8, 2) AS even,
                  (g % 3 = 0)::int AS third, nullif(g * 37 % 101, 0) AS any_size, 900000000000000000 + g AS huge
           FROM generate_series(0, 599) g;
           CREATE INDEX ON t USING opencl (id, k, even, third, any_size, huge)""",
        "VACUUM ANALYZE t",
    )


def test_the_device_decides_what_is_not_close(db: Session) -> None:
    plan = check_join(db, f"SELECT count(*), sum(id) FROM t WHERE any_size < {AVERAGE.format('0.21 * avg(any_size)')}")
    assert tree_node(plan)["Rows Rechecked"] == 0


@pytest.mark.parametrize("operator", ["<", "<=", "=", "<>", ">=", ">"])
def test_ties_and_near_ties(db: Session, operator: str) -> None:
    for column, quotient in [
        ("even", "avg(even)"),
        ("third", "3 * avg(third)"),
        ("third", "2 - 3 * avg(1 - third) / 2"),
        ("huge", "avg(huge - 900000000000000000) + 900000000000000000"),
        ("-even", "sum(even) / -count(*)"),
    ]:
        check_join(db, f"SELECT id FROM t WHERE {column} {operator} {AVERAGE.format(quotient)}")


def test_under_not_and_with_no_rows_to_average(db: Session) -> None:
    average = "(SELECT avg(even) FROM t s WHERE s.k = t.k AND s.id > 300)"
    for condition in (f"NOT (even < {average})", f"(even >= {average}) IS NOT TRUE", f"third = 1 OR even = {average}"):
        check_join(db, f"SELECT count(*), sum(id) FROM t WHERE {condition}")


def test_a_divisor_of_zero(db: Session) -> None:
    force_joins(db)
    source = "SELECT count(*) FROM t JOIN t s USING (id) WHERE"
    check_error(db, f"{source} t.even / s.third > 1", "22012")
    check_answer(db, f"{source} CASE WHEN s.third > 0 THEN t.even / s.third > 1 END")
