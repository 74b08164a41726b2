"""The first rows of each group: DISTINCT ON, and a limit on a row's rank."""

from tests.support.dashboards import create_visits
from tests.support.oracle import check_answer, check_scan
from tests.support.plans import SCAN, Plan, analyze
from tests.support.pushdown import operator_names
from tests.support.session import Session

RANKED = "SELECT * FROM (SELECT id, site, {} AS place FROM visits) s WHERE {}"


def candidates(plan: Plan) -> int:
    scans = [scan for scan in plan.all(SCAN) if "First Rows" in operator_names(scan)]
    assert scans, plan
    return sum(scan["Actual Rows"] for scan in scans)


def test_distinct_on(db: Session, visits: None) -> None:
    for order in ("at DESC", "big", "weight DESC", "score", "price", "wait DESC NULLS LAST", "id * 7 % 1000"):
        for keys in ("site", "browser, site", "date_trunc('month', at)"):
            sql = f"SELECT DISTINCT ON ({keys}) id, source FROM visits WHERE flags > 9 ORDER BY {keys}, {order}, id"
            assert candidates(check_scan(db, sql)) < 200


def test_null_may_come_first(db: Session, visits: None) -> None:
    for order in ("ms DESC", "ms NULLS FIRST", "ms", "ms DESC NULLS LAST"):
        assert candidates(check_scan(db, f"SELECT DISTINCT ON (site) id FROM visits ORDER BY site, {order}, id")) < 1500


def test_ranks(db: Session, visits: None) -> None:
    for function, condition in [
        ("row_number() OVER (PARTITION BY site ORDER BY at DESC, id)", "place <= 3"),
        ("row_number() OVER (PARTITION BY source ORDER BY big, id)", "place = 2"),
        ("rank() OVER (PARTITION BY site ORDER BY score)", "6 > place"),
        ("dense_rank() OVER (PARTITION BY browser ORDER BY price DESC)", "place < 4"),
        ("rank() OVER (ORDER BY weight)", "place BETWEEN 3 AND 7"),
    ]:
        assert candidates(check_scan(db, RANKED.format(function, condition))) < 1000


def test_invisible_rows_do_not_count(db: Session, visits: None) -> None:
    sql = "SELECT DISTINCT ON (site) id FROM visits ORDER BY site, id DESC"
    for _ in range(2):
        db.run(f"DELETE FROM visits WHERE id IN ({sql})")
        assert candidates(check_scan(db, sql)) < 50


def test_values_that_the_index_lacks(db: Session, visits: None) -> None:
    db.run("UPDATE visits SET amount = CASE id WHEN 50 THEN 'NaN' WHEN 51 THEN 1e30 ELSE id * 0.5 END")
    db.run("ANALYZE visits")
    for order in ("amount", "amount DESC"):
        assert candidates(check_scan(db, f"SELECT DISTINCT ON (site) id FROM visits ORDER BY site, {order}")) < 50


def test_other_window_functions_get_all_rows(db: Session) -> None:
    create_visits(db)
    window = "OVER (PARTITION BY site ORDER BY id)"
    for sql in [
        RANKED.format(f"lead(id) {window} AS next, row_number() {window}", "place <= 2"),
        RANKED.format(f"rank() OVER (ORDER BY big) AS overall, row_number() {window}", "place <= 2"),
        RANKED.format(f"row_number() {window}", "place > 800"),
        "SELECT DISTINCT ON (site) id, count(*) OVER () FROM visits ORDER BY site, id",
    ]:
        check_answer(db, sql)
        assert all("First Rows" not in operator_names(scan) for scan in analyze(db, sql).all(SCAN))


def test_by_strings_that_the_device_numbers(db: Session) -> None:
    db.run_each(
        """CREATE TABLE t AS SELECT g AS id, md5((g % 20000)::text) AS s FROM generate_series(1, 60000) g;
           CREATE INDEX ON t USING opencl (id, s)""",
        "VACUUM ANALYZE t",
        "SET enable_seqscan = off",
    )
    assert candidates(check_scan(db, "SELECT DISTINCT ON (s) id FROM t ORDER BY s, id DESC")) == 20000
