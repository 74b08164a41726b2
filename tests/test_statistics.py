"""Variances, regressions, sums of intervals, bits, and lists of distinct values."""

import math
import statistics

from tests.support.dashboards import check_regrouped, create_visits
from tests.support.oracle import check_answer, check_error
from tests.support.session import Session

SPREADS = ["var_pop", "var_samp", "variance", "stddev_pop", "stddev_samp", "stddev"]
REGRESSIONS = ["corr", "covar_pop", "covar_samp", "regr_count", "regr_avgx", "regr_avgy", "regr_sxx", "regr_syy"]
REGRESSIONS += ["regr_sxy", "regr_slope", "regr_intercept", "regr_r2"]


def calls(functions: list[str], arguments: str, after: str = "") -> str:
    return ", ".join(f"{function}({arguments}) {after}" for function in functions)


def test_exact_numbers_give_postgresqls_digits(db: Session, visits: None) -> None:
    for argument in (
        "ms",
        "big",
        "price",
        "amount",
        "amount * 98765432101",
        "flags::int2",
        "price * price * 0.00001",
        "id / 10000",
    ):
        node = check_regrouped(db, f"SELECT site, {calls(SPREADS, argument)} FROM visits GROUP BY 1", "totals")
        assert node["Rows Aggregated by PostgreSQL"] < 40
    check_regrouped(db, f"SELECT id, {calls(SPREADS, 'price')} FROM visits WHERE id < 99 GROUP BY 1")
    check_regrouped(db, f"SELECT {calls(SPREADS, 'DISTINCT ms', 'FILTER (WHERE site > 2)')} FROM visits", "values")


def test_floats_and_two_variables(db: Session, visits: None) -> None:
    for results in [
        calls(SPREADS, "score") + ", " + calls(SPREADS, "weight"),
        calls(REGRESSIONS, "ms, id"),
        calls(REGRESSIONS, "weight, price", "FILTER (WHERE flags > 9)"),
        calls(REGRESSIONS, "site, id") + ", " + calls(REGRESSIONS, "id, site"),
    ]:
        check_regrouped(db, f"SELECT site, {results} FROM visits GROUP BY 1", "moments", tolerance=1e-8)


def test_a_large_mean_costs_no_digits(db: Session) -> None:
    create_visits(db)
    db.run("UPDATE visits SET score = score + 1e14")
    scores = [score for (score,) in db.rows("SELECT score FROM visits WHERE score IS NOT NULL")]
    before = db.launches()
    assert math.isclose(db.value("SELECT var_pop(score) FROM visits"), statistics.pvariance(scores), rel_tol=1e-12)
    assert db.launches() > before


def test_values_that_are_no_numbers_or_too_large(db: Session) -> None:
    create_visits(db)
    db.run("""UPDATE visits SET score = 'NaN', amount = 'NaN' WHERE id = 1;
              UPDATE visits SET score = 'Infinity', amount = '-Infinity' WHERE id = 2;
              UPDATE visits SET amount = 1e30 + 0.5 WHERE id = 3""")
    results = f"stddev(amount), var_pop(score), {calls(REGRESSIONS, 'score, id')}"
    check_regrouped(db, f"SELECT site, {results} FROM visits WHERE id < 900 GROUP BY 1", tolerance=1e-6)
    db.run("UPDATE visits SET score = 1e300 WHERE id = 4")
    check_error(db, "SELECT var_pop(score) FROM visits WHERE site = 4", "22003")
    check_error(db, "SELECT corr(100 / site, nullif(site, 0)) FROM visits", "22012")


def test_sums_of_intervals_keep_months_and_days_apart(db: Session, visits: None) -> None:
    check_regrouped(db, "SELECT site, sum(wait), avg(wait), count(wait) FROM visits GROUP BY 1", "totals")
    check_regrouped(db, "SELECT sum(wait), avg(wait) FILTER (WHERE id < 0) FROM visits", "totals")
    check_regrouped(db, "SELECT site, sum(make_interval(months => flags, days => -site)) FROM visits GROUP BY 1")
    db.run("UPDATE visits SET wait = '2000000000 days' WHERE id IN (50, 51)")
    check_error(db, "SELECT sum(wait) FROM visits", "22008")


def test_bits(db: Session, visits: None) -> None:
    for argument in ("flags", "flags::int2", "-site::int8", "flags::bit(6)"):
        check_regrouped(db, f"SELECT day, bit_and({argument}), bit_or({argument}) FROM visits GROUP BY 1")


def test_lists_of_distinct_values(db: Session, visits: None) -> None:
    for results in [
        "string_agg(DISTINCT browser, ', '), array_agg(DISTINCT browser)",
        "string_agg(DISTINCT source, NULL ORDER BY source DESC), string_agg(DISTINCT browser::bytea, '-')",
        "array_agg(DISTINCT flags ORDER BY flags DESC), array_agg(DISTINCT browser ORDER BY browser NULLS FIRST)",
        "array_agg(DISTINCT browser) FILTER (WHERE site = 1), array_agg(DISTINCT ms) FILTER (WHERE site = 5)",
    ]:
        check_regrouped(db, f"SELECT site, {results} FROM visits GROUP BY 1", "values")
    check_answer(db, "SELECT string_agg(DISTINCT browser, browser), array_agg(DISTINCT ARRAY[flags]) FROM visits")
