"""Expressions that read only a string's first characters are evaluated once for all strings that share those."""

import pytest

from tests.support.oracle import check_aggregate, check_scan
from tests.support.plans import SCAN
from tests.support.session import Session

ROWS = 3000


@pytest.fixture(autouse=True)
def table(db: Session) -> None:
    """The strings all differ. Some prefixes have characters of several bytes, or blanks, or are the whole string."""
    db.run_each(
        f"""CREATE TABLE t AS SELECT id, s, s::varchar(20) AS v, s::char(12) AS c FROM (
                SELECT g AS id, (ARRAY['13', '14', '1é', '1è', 'é1', '大阪', '大学', NULL])[1 + g % 8] || g AS s
                FROM generate_series(1, {ROWS}) g
                UNION ALL
                SELECT -1, unnest(ARRAY['', '1', '13', '1 ', '1 a', '1 b', '  ', '  a', 'é', '大', E'1\\t'])) strings;
            CREATE INDEX ON t USING opencl (id, s, v, c);
            INSERT INTO t VALUES (0, '13 late', '1é late', '1')""",
        "VACUUM ANALYZE t",
    )


@pytest.mark.parametrize(
    "condition",
    [
        "substring({0}, 1, 2) IN ('13', '1é', '1', '1 ')",
        "substring({0} FROM 2 FOR 1) = '阪'",
        "left({0}, 1) = 'é' OR left({0}, 2) = ''",
        "upper(substr({0}, 1, 2)) < '14'",
        "left({0}, 1) || substr({0}, 2, 1) = '1è'",
    ],
)
def test_one_evaluation_serves_a_prefix(db: Session, condition: str) -> None:
    for column in "svc":
        scan = check_aggregate(db, f"SELECT count(*), sum(id) FROM t WHERE {condition.format(column)}").one(SCAN)
        assert scan.get("Entries Evaluated", 0) < ROWS / 20, scan


def test_groups_of_prefixes(db: Session) -> None:
    for column in "svc":
        scan = check_aggregate(db, f"SELECT substring({column}, 1, 2), count(*) FROM t GROUP BY 1").one(SCAN)
        assert scan.get("Entries Evaluated", 0) < ROWS / 20, scan


@pytest.mark.parametrize(
    "condition",
    [
        "left(s, -3) = '13'",
        "substr(s, 5) = '0'",
        "substr(s, 0, 4) = '131'",
        "substr(s, 2, 2147483647) = '316'",
        "left(s, 2) || length(s) = '135'",
        "left(reverse(s), 1) = '1'",
        "right(left(s, 3), 1) = '2'",
        "substring(s, '1.$') = '10'",
    ],
)
def test_expressions_that_read_further(db: Session, condition: str) -> None:
    assert check_scan(db, f"SELECT id FROM t WHERE {condition}").root["Actual Rows"] > 0
