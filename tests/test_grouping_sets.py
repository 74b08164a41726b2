"""ROLLUP, CUBE, GROUPING SETS and `grouping()`."""

import pytest

from tests.support.dashboards import check_regrouped
from tests.support.joins import force_joins
from tests.support.oracle import check_answer
from tests.support.session import Session

pytestmark = pytest.mark.usefixtures("visits")

RESULTS = "site, browser, grouping(site, browser), grouping(browser), count(*), sum(price), avg(ms), max(source)"
GROUPINGS = [
    "ROLLUP (site, browser)",
    "CUBE (browser, site)",
    "site, ROLLUP (browser)",
    "GROUPING SETS ((site), (browser), (site), (), ())",
    "DISTINCT ROLLUP (site), ROLLUP (site, browser)",
    "GROUPING SETS ((site, browser, id), (browser))",
    "site, browser",
]


def test_each_way_to_write_them(db: Session) -> None:
    for grouping in GROUPINGS:
        check_regrouped(db, f"SELECT {RESULTS} FROM visits GROUP BY {grouping}", "totals")


def test_aggregates_that_cannot_be_added_up(db: Session) -> None:
    results = "count(DISTINCT ms), percentile_disc(0.5) WITHIN GROUP (ORDER BY price), array_agg(DISTINCT flags)"
    for grouping in GROUPINGS[:5]:
        check_regrouped(db, f"SELECT {RESULTS}, {results} FROM visits GROUP BY {grouping}")


def test_a_set_without_keys_has_a_row_even_of_nothing(db: Session) -> None:
    for grouping in GROUPINGS[:4]:
        check_regrouped(db, f"SELECT {RESULTS}, count(DISTINCT ms) FROM visits WHERE ms % 2 = 3 GROUP BY {grouping}")


def test_expressions_having_and_order(db: Session) -> None:
    for sql in [
        "SELECT browser || site, site + 1, sum(site) FROM visits GROUP BY ROLLUP (site, browser || site)",
        "SELECT date_trunc('month', at), site, count(*) FROM visits GROUP BY CUBE (1, 2) HAVING site IS NULL",
        "SELECT site, count(*) FROM visits GROUP BY ROLLUP (1) HAVING grouping(site) = 0 ORDER BY 1 DESC LIMIT 3",
        "SELECT a, b, count(*) FROM (SELECT lower(browser) AS a, site AS b FROM visits) s GROUP BY CUBE (a, b)",
        "SELECT site, rank() OVER (PARTITION BY grouping(site) ORDER BY sum(ms)) FROM visits GROUP BY ROLLUP (1)",
    ]:
        check_regrouped(db, sql)
    check_answer(db, "SELECT 'all', site, count(*) FROM visits GROUP BY CUBE (1, 2)")
    check_answer(db, "SELECT a, b, count(*) FROM (SELECT site AS a, site AS b FROM visits) s GROUP BY CUBE (a, b)")


def test_over_a_join(db: Session) -> None:
    db.run("CREATE TABLE sites AS SELECT g AS site, 'site ' || g % 3 AS name FROM generate_series(0, 4) g")
    force_joins(db)
    source = "visits LEFT JOIN sites USING (site)"
    check_regrouped(db, f"SELECT name, day, grouping(name), count(DISTINCT ms) FROM {source} GROUP BY ROLLUP (1, 2)")


def test_grouping_of_a_key_that_the_planner_drops(db: Session) -> None:
    db.run("ALTER TABLE visits ADD PRIMARY KEY (id)")
    check_regrouped(db, "SELECT id, grouping(site), count(*) FROM visits GROUP BY id, site")
    check_regrouped(db, "SELECT grouping(site), count(*) FROM visits WHERE site = 1 GROUP BY site")
