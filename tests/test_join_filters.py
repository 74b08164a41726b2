"""A key filter that has exactly one side's keys decides the join, which then needs no matching or no wait."""

import pytest

from tests.support.joins import force_joins
from tests.support.oracle import check_join
from tests.support.session import Session


@pytest.fixture
def star(db: Session) -> Session:
    """Facts, some with no key or with one that no dimension has. Of `dim`, each tenth row is `chosen`."""
    db.run_each(
        """CREATE TABLE fact AS SELECT g AS id, nullif(g % 1100, 20) AS k, g % 7 AS j FROM generate_series(1, 9000) g;
           CREATE TABLE dim AS SELECT g AS k, g % 10 = 0 AS chosen, g % 3 AS label FROM generate_series(1, 1000) g;
           CREATE INDEX ON fact USING opencl (id, k, j);
           CREATE INDEX ON dim USING opencl (k, chosen, label)""",
        "VACUUM ANALYZE fact, dim",
    )
    return db


def launches(session: Session, sql: str) -> int:
    check_join(session, sql)
    force_joins(session)
    before = session.launches()
    session.answer(sql)
    return session.launches() - before


@pytest.mark.parametrize("shown", ["j", "label"])
def test_unique_keys_spare_a_launch(star: Session, shown: str) -> None:
    sql = f"SELECT {shown}, count(*), sum(id) FROM fact JOIN dim USING (k) WHERE chosen GROUP BY 1"
    decided = launches(star, sql)
    star.run_each("INSERT INTO dim VALUES (500, true, 7)", "VACUUM ANALYZE dim")
    assert decided < launches(star, sql)


def test_a_semi_join_is_decided_by_repeated_keys_too(star: Session) -> None:
    star.run_each("INSERT INTO dim SELECT * FROM dim WHERE k < 300", "VACUUM ANALYZE dim")
    sql = "SELECT count(*), sum(id) FROM fact WHERE EXISTS (SELECT FROM dim WHERE dim.k = fact.k AND chosen {})"
    assert launches(star, sql.format("")) < launches(star, sql.format("AND dim.label = fact.j"))


@pytest.mark.parametrize(
    "source",
    [
        "fact JOIN dim USING (k) WHERE k BETWEEN 100 AND 200",
        "fact JOIN dim USING (k) WHERE dim.k + 0 BETWEEN 100 AND 200 AND NOT chosen",
        "fact JOIN dim USING (k) WHERE chosen AND label < j",
        "fact JOIN dim ON fact.k + 1 = dim.k WHERE chosen",
        "fact JOIN (SELECT k * 1000003::bigint AS k, chosen FROM dim) d ON id * 1000003::bigint = d.k WHERE chosen",
        "fact JOIN (SELECT nullif(k, 30) AS k, chosen FROM dim) d USING (k) WHERE chosen",
        "(SELECT id, k FROM fact UNION ALL SELECT id, k + 1 FROM fact) f JOIN dim USING (k) WHERE chosen",
        "(SELECT k, max(id) AS id FROM fact GROUP BY k) f JOIN dim USING (k) WHERE chosen",
        """(SELECT a.id, coalesce(b.k, 15) AS k FROM fact a LEFT JOIN fact b ON b.id = 2 * a.id) f
           JOIN dim USING (k) WHERE chosen""",
    ],
    ids=["range", "dense gaps", "pairs", "computed", "sparse", "null", "union", "groups", "outer join"],
)
def test_rows_without_a_match_are_dropped(star: Session, source: str) -> None:
    check_join(star, f"SELECT count(*), sum(id) FROM {source}")


@pytest.mark.parametrize(
    "keys", ["15", "NULL", "g % 40 * 0.5", "g % 40 * 1.00"], ids=["one key", "only null", "fractions", "other scale"]
)
def test_segments_that_a_filter_cannot_decide(star: Session, keys: str) -> None:
    star.run_each(
        f"""CREATE TABLE parted (id int, k numeric) PARTITION BY RANGE (id);
            CREATE TABLE plain PARTITION OF parted FOR VALUES FROM (0) TO (3000);
            CREATE TABLE odd PARTITION OF parted DEFAULT;
            INSERT INTO parted SELECT g, g % 40 FROM generate_series(0, 2999) g;
            INSERT INTO parted SELECT g, {keys} FROM generate_series(3000, 5999) g;
            CREATE INDEX ON parted USING opencl (id, k);
            CREATE TABLE few AS SELECT 10::numeric AS k UNION SELECT 20 UNION SELECT 21""",
        "VACUUM ANALYZE parted, few",
    )
    check_join(star, "SELECT count(*), sum(id) FROM parted JOIN few USING (k)")
