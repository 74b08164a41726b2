"""Expressions that read only a string's leading fields are evaluated once for all strings that share those."""

import pytest

from tests.support.oracle import check_aggregate, check_device
from tests.support.plans import SCAN
from tests.support.session import Session

ROWS = 30_000
HOST = r"regexp_replace({0}, '^https?://(?:www\.)?([^/]+)/.*$', '\1')"


@pytest.fixture(autouse=True)
def table(db: Session) -> None:
    """The URLs all differ. Some have too few fields, some another scheme, and some a line break in their path."""
    db.run_each(
        f"""CREATE TABLE t AS SELECT id, s, s::varchar(60) AS v, s::char(60) AS c FROM (
                SELECT g AS id,
                       CASE WHEN g % 400 = 0 THEN 'ftp' ELSE (ARRAY['http', 'https'])[1 + g % 2] END || '://' ||
                       (ARRAY['a.org', 'www.a.org', 'www.', 'é.fr', 'a.org.uk', 'a', NULL])[1 + g % 7] || '/' ||
                       (ARRAY['', 'x/', E'y\\n', '/'])[1 + g % 9 % 4] || g AS s
                FROM generate_series(1, {ROWS}) g
                UNION ALL
                SELECT -1, unnest(ARRAY['', '/', '//', '///', 'http://a', 'http://a/', 'http://a.org', 'ftp://a/'])
            ) urls;
            CREATE INDEX ON t USING opencl (id, s, v, c);
            INSERT INTO t SELECT 0, s, s, s FROM unnest(ARRAY['http://a.org/late', 'http://late/']) s""",
        "VACUUM ANALYZE t",
    )


@pytest.mark.parametrize(
    "expression",
    [
        HOST,
        r"regexp_replace({0}, '^([a-z]+)://([^/]*).*', '\2 over \1')",
        "split_part({0}, '/', 3)",
        "upper(split_part({0}, '/', 1)) || length(split_part({0}, '/', 3))",
        "substring({0} FROM '^http[s]*://([^/]+)')",
    ],
)
def test_one_evaluation_serves_a_run(db: Session, expression: str) -> None:
    for column in "svc":
        scan = check_aggregate(db, f"SELECT {expression.format(column)}, count(*), sum(id) FROM t GROUP BY 1").one(SCAN)
        assert 0 < scan["Entries Evaluated"] < ROWS / 100, scan


def test_under_conditions(db: Session) -> None:
    for condition in ("id % 3 = 0", "id < 500", f"{HOST.format('s')} LIKE 'ftp%'", "split_part(s, '/', 3) = 'é.fr'"):
        assert check_device(db, f"SELECT {HOST.format('s')}, sum(id) FROM t WHERE {condition} GROUP BY 1").rows


@pytest.mark.parametrize(
    "expression",
    [
        r"regexp_replace(s, '^http://([^/]+)/', '\1')",
        r"regexp_replace(s, '^http://([^/]+)/.*$', '\&')",
        r"regexp_replace(s, '^http://([^/]+)/(.*)$', '\2')",
        r"regexp_replace(s, '^http://([^/]+)/\.*', '\1')",
        r"regexp_replace(s, '^http://([^/]+?).*', '\1')",
        r"regexp_replace(s, '^http://([^/]+)/.*$', '\1', 'n')",
        f"upper({HOST.format('s')})",
        "split_part(s, '/', 4)",
        "split_part(s, '/', -1)",
        "split_part(s, '//', 2)",
        "split_part(s, '/', 3) || split_part(s, '.', 2)",
        "split_part(s, '/', 3) || right(s, 1)",
        "substring(s FROM '^http://[^/]+/.*')",
    ],
)
def test_expressions_that_read_further(db: Session, expression: str) -> None:
    assert check_device(db, f"SELECT {expression}, count(*) FROM t WHERE id > 0 GROUP BY 1").rows


@pytest.mark.parametrize("column", ["s", "c"])
def test_spaces_as_delimiters(db: Session, column: str) -> None:
    db.run_each(
        "UPDATE t SET s = 'x' || id % 5 || ' ' || nullif(id, 7), "
        "c = 'x' || id % 5 || coalesce(' ' || nullif(id, 7), '')",
        "REINDEX TABLE t",
        "VACUUM ANALYZE t",
    )
    for expression in (f"regexp_replace({column}, '^([^ ]*) .*', '<\\1>')", f"substring({column} FROM '^([^ ]*) ')"):
        assert check_device(db, f"SELECT {expression}, count(*) FROM t WHERE id > 0 GROUP BY 1").rows
