"""`percentile_cont`, `percentile_disc` and `mode`."""

from tests.support.dashboards import check_regrouped, create_visits
from tests.support.joins import force_joins
from tests.support.oracle import check_answer, check_error
from tests.support.session import Session

FRACTIONS = ["0", "0.5", "0.95", "1", "ARRAY[0.99, NULL, 0.001, 0.25]", "'[0:1][2:2]={{0.1},{0.9}}'::float8[]"]


def percentiles(kind: str, order: str, after: str = "") -> str:
    return ", ".join(f"percentile_{kind}({at}) WITHIN GROUP (ORDER BY {order}) {after}" for at in FRACTIONS)


def test_each_kind_of_number(db: Session, visits: None) -> None:
    for order in ("ms", "big DESC", "price", "score", "weight DESC", "flags", "wait", "ms * 0.5 + price"):
        for kind in ("cont", "disc"):
            check_regrouped(db, f"SELECT site, {percentiles(kind, order)} FROM visits GROUP BY 1", "percentiles")
    for order in ("at", "day DESC", "ms > 900"):
        check_regrouped(db, f"SELECT {percentiles('disc', order)} FROM visits", "percentiles")


def test_few_values_leave_the_device(db: Session) -> None:
    create_visits(db)
    sql = "SELECT site, percentile_cont(0.9) WITHIN GROUP (ORDER BY weight) FROM visits GROUP BY 1"
    assert check_regrouped(db, sql)["Groups Regrouped by PostgreSQL"] < 200
    sql = "SELECT coalesce(browser, 'none' || site), mode() WITHIN GROUP (ORDER BY id) FROM visits GROUP BY 1"
    assert check_regrouped(db, sql)["Groups Regrouped by PostgreSQL"] < 200


def test_with_many_groups_wide_keys_filters_and_other_aggregates(db: Session, visits: None) -> None:
    results = f"count(*), count(DISTINCT day), {percentiles('cont', 'ms', 'FILTER (WHERE price > 30)')}"
    for keys in ("source, day", "big / 100000000000000000 * 100000000000000003, score, browser", "day + 1"):
        check_regrouped(db, f"SELECT {keys}, {results} FROM visits GROUP BY {keys}")
    check_regrouped(db, f"SELECT {results} FROM visits WHERE ms % 2 = 3")


def test_of_strings_and_by_keys_that_only_postgresql_can_compute(db: Session, visits: None) -> None:
    check_regrouped(db, f"SELECT site, {percentiles('disc', 'source DESC')} FROM visits GROUP BY 1", "values")
    for key, streams in [("coalesce(browser, source)", "percentiles"), ("format('%s', browser)", "values")]:
        check_regrouped(db, f"SELECT {key}, {percentiles('cont', 'ms')} FROM visits GROUP BY 1", streams)
    results = f"{percentiles('disc', 'big')}, mode() WITHIN GROUP (ORDER BY ms), count(DISTINCT id)"
    for condition in ("browser || site LIKE 'F%'", "browser || site = 'none'"):
        sql = f"SELECT coalesce(browser, source), {results} FROM visits WHERE {condition} GROUP BY ROLLUP (1)"
        check_regrouped(db, sql, "percentiles, modes, distinct values")


def test_the_mode_is_the_first_of_the_most_frequent(db: Session, visits: None) -> None:
    for order in ("browser", "source DESC", "ms", "id", "id DESC", "day", "lower(nullif(browser, 'Chrome'))"):
        check_regrouped(db, f"SELECT site, mode() WITHIN GROUP (ORDER BY {order}) FROM visits GROUP BY 1", "modes")
    check_regrouped(db, "SELECT day, mode() WITHIN GROUP (ORDER BY ms) FILTER (WHERE id < 99) FROM visits GROUP BY 1")


def test_values_that_the_index_lacks_and_extremes(db: Session) -> None:
    create_visits(db)
    db.run("""
        UPDATE visits SET amount = id * 3 % 1000 + CASE WHEN id % 9 = 0 THEN 1e-25 ELSE 0 END;
        UPDATE visits SET score = (ARRAY['NaN', 'Infinity', '-Infinity', '-1e308']::float8[])[id % 4 + 1]
        WHERE id < 999;
        UPDATE visits SET big = (ARRAY['-9223372036854775808', '9223372036854775807']::int8[])[id] WHERE id < 3""")
    for order in ("amount", "score", "big"):
        for kind in ("cont", "disc"):
            check_regrouped(db, f"SELECT site, {percentiles(kind, order)} FROM visits GROUP BY 1", "percentiles")


def test_over_a_join(db: Session, visits: None) -> None:
    db.run("CREATE TABLE sites AS SELECT g AS site, 'site ' || g % 3 AS name FROM generate_series(0, 4) g")
    force_joins(db)
    results = f"{percentiles('cont', 'ms')}, stddev(price), mode() WITHIN GROUP (ORDER BY browser)"
    check_regrouped(db, f"SELECT name, {results} FROM visits JOIN sites USING (site) GROUP BY 1")


def test_odd_fractions(db: Session) -> None:
    create_visits(db)
    median = "percentile_cont({}) WITHIN GROUP (ORDER BY ms)"
    for fraction in ("NULL::float8", "NULL::float8[]", "'{}'::float8[]"):
        check_regrouped(db, f"SELECT site, {median.format(fraction)} FROM visits GROUP BY 1")
    for fraction in ("1.5", "'NaN'::float8", "ARRAY[0.5, -1]"):
        check_error(db, f"SELECT {median.format(fraction)} FROM visits", "22003")
        check_answer(db, f"SELECT site, {median.format(fraction)} FROM visits WHERE ms % 2 = 3 GROUP BY 1")
    check_answer(db, f"SELECT site, {median.format('site / 10.0')} FROM visits GROUP BY 1")
    check_regrouped(db, f"SELECT (SELECT {median.format('g / 4.0')} FROM visits) FROM generate_series(0, 4) g")
