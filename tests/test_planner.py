"""When the planner takes the index, and what EXPLAIN and opencl.explain_declined say."""

import pytest

from tests.support.oracle import check_answer, check_scan
from tests.support.plans import AGGREGATE, SCAN, analyze, explain
from tests.support.session import Session
from tests.support.tables import create_items

ANALYZE_KEYS = {
    "Device",
    "Segments Scanned",
    "Segments Skipped",
    "Candidates",
    "Rows Rechecked",
    "Heap Fetches",
    "Bytes Uploaded",
    "Kernel Time",
}


def test_explain_divides_the_conditions(db: Session) -> None:
    sql = "SELECT * FROM trips WHERE fare > 499 AND note = 'note 1'"
    scan = explain(db, sql).one(SCAN)
    assert scan["OpenCL Index"] == "trips_cl"
    assert "fare >" in scan["Device Cond"]
    assert "note" in scan["Filter"]
    assert not ANALYZE_KEYS & scan.keys()
    assert "Custom Scan (OpenCLScan) on trips" in db.rows(f"EXPLAIN {sql}")[0][0]


def test_explain_analyze_counts_the_work(db: Session) -> None:
    scan = check_scan(db, "SELECT * FROM trips WHERE fare > 499").one(SCAN)
    assert scan.keys() >= ANALYZE_KEYS
    assert scan["Device"] == db.context()["device_description"]
    assert scan["Segments Scanned"] >= 3
    assert scan["Candidates"] == scan["Heap Fetches"] == scan["Actual Rows"] > 0
    assert scan["Rows Rechecked"] == scan["Bytes Uploaded"] == 0
    assert scan["Kernel Time"] > 0


@pytest.mark.parametrize("form", ["TEXT", "JSON", "XML", "YAML"])
def test_explain_verbose_in_every_format(db: Session, form: str) -> None:
    sql = "SELECT zone, sum(fare * 2) FILTER (WHERE shared) FROM trips t WHERE tip > 3 GROUP BY 1 HAVING count(*) > 1"
    text = str(db.answer(f"EXPLAIN (ANALYZE, VERBOSE, BUFFERS, FORMAT {form}) {sql}").rows)
    assert AGGREGATE in text
    assert "Device Cond" in text.replace("-", " ")


def test_segments_are_skipped_by_their_range(db: Session) -> None:
    scan = check_scan(db, "SELECT * FROM trips WHERE id BETWEEN 10 AND 20").one(SCAN)
    assert scan["Segments Skipped"] >= 2
    assert scan["Segments Scanned"] >= 1


def test_nothing_is_launched_when_every_segment_is_skipped(db: Session) -> None:
    create_items(db)
    before = db.launches()
    scan = check_scan(db, "SELECT * FROM items WHERE id > 5000", may_skip=True).one(SCAN)
    assert (scan["Segments Scanned"], scan["Segments Skipped"]) == (0, 1)
    assert db.launches() == before


def test_the_planner_chooses_by_cost(db: Session) -> None:
    create_items(db, 200_000)
    db.run_each("ALTER TABLE items ADD PRIMARY KEY (id)", "SELECT cl_prewarm('items_cl')", "SET enable_seqscan = on")
    assert explain(db, "SELECT * FROM items WHERE amount = 10 AND k < 50").all(SCAN)
    assert explain(db, "SELECT label, sum(amount) FROM items GROUP BY label").all(AGGREGATE)
    assert explain(db, "SELECT * FROM items WHERE id = 77").root["Index Name"] == "items_pkey"
    assert explain(db, "SELECT * FROM items WHERE k >= 0").node_types() == {"Seq Scan"}


def test_a_tiny_table_starts_no_worker(fresh: Session) -> None:
    create_items(fresh, 20)
    fresh.set("enable_seqscan", "on")
    check_answer(fresh, "SELECT * FROM items WHERE k = 3")
    assert fresh.context() == {}


def test_the_setting_turns_the_planners_use_off(db: Session) -> None:
    db.set("opencl.enabled", "off")
    before = db.launches()
    for output in ("*", "count(*)"):
        plan = analyze(db, f"SELECT {output} FROM trips WHERE fare > 499")
        assert not plan.uses_device()
        assert "Seq Scan" in plan.node_types()
    assert db.launches() == before


def test_each_query_gets_the_index_that_has_its_columns(db: Session) -> None:
    create_items(db)
    db.run("UPDATE items SET spare = id % 10; CREATE INDEX second ON items USING opencl (spare)")
    assert check_scan(db, "SELECT * FROM items WHERE spare = 3").one(SCAN)["OpenCL Index"] == "second"
    assert check_scan(db, "SELECT * FROM items WHERE k = 3").one(SCAN)["OpenCL Index"] == "items_cl"
    check_scan(db, "SELECT * FROM items WHERE k = 3 AND spare = 3")


def test_explain_declined_gives_a_different_reason_for_each_cause(db: Session) -> None:
    def reason(sql: str) -> str:
        explain(db, sql)
        notices = db.take_notices("NOTICE")
        assert notices, sql
        start, _, words = notices[0].message.partition(": ")
        assert start == 'opencl index "items_cl" was not used'
        return words

    create_items(db, 20)
    db.set("opencl.explain_declined", "on")
    reasons = [reason("SELECT * FROM items WHERE spare = 1"), reason("SELECT * FROM items WHERE k = 1 FOR UPDATE")]
    with db.settings({"enable_seqscan": "on"}):
        reasons.append(reason("SELECT * FROM items WHERE k = 1"))
    with db.settings({"opencl.enabled": "off"}):
        reasons.append(reason("SELECT * FROM items WHERE k = 1"))
    assert len(set(reasons)) == 4, reasons


def test_explain_declined_is_otherwise_silent(db: Session) -> None:
    explain(db, "SELECT * FROM trips WHERE note = ''")
    db.set("opencl.explain_declined", "on")
    explain(db, "SELECT * FROM trips WHERE fare > 499")
    explain(db, "SELECT * FROM pg_class WHERE relpages > 1")
    assert db.take_notices("NOTICE") == []


def test_a_dear_key_of_a_b_tree_is_not_charged_for_each_row(db: Session) -> None:
    db.run_each(
        """CREATE TABLE t AS SELECT hashint4(g) & 4095 AS k, g % 97 AS v FROM generate_series(1, 400000) g;
           CREATE INDEX ON t (k);
           CREATE INDEX ON t USING opencl (k, v);
           CREATE FUNCTION dear(a int) RETURNS int STABLE COST 1000 LANGUAGE plpgsql AS 'BEGIN RETURN a; END'""",
        "VACUUM ANALYZE t",
        "SET enable_seqscan = on; SET enable_bitmapscan = off; SET random_page_cost = 1.1",
    )
    check_answer(db, "SELECT sum(v) FROM t WHERE k > 5")
    assert explain(db, "SELECT sum(v) FROM t WHERE k > 5").uses_device()
    assert not explain(db, "SELECT sum(v) FROM t WHERE k = dear(5)").uses_device()
