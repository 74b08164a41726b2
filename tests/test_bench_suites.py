"""The benchmark's suites: their data, files of queries, what ran where, and the means."""

from pathlib import Path
from random import Random

import duckdb
import pytest

from bench.bounds import Bound
from bench.cases import tpch_queries, weblog_queries
from bench.datasets.weblog import Weblog
from bench.errors import BenchError
from bench.plans import Node, Plan
from bench.report import Report
from bench.suite.definition import DUCKDB, OPENCL, Subset
from bench.suite.query_file import read_queries
from bench.suite.render import render
from bench.suite.results import QueryResult, Time, as_json
from bench.suite.where import Placement, Where, locate
from bench.targets import at_least


def test_the_suites_are_whole_and_every_tpch_query_varies() -> None:
    assert len(weblog_queries.QUERIES) == 43
    queries, random = tpch_queries.queries(1), Random(1)
    assert len(queries) == 22
    assert [name for name, write in queries.items() if len({write(random) for _ in range(20)}) == 1] == []


def test_the_web_log_has_its_proportions_in_any_number_of_shares() -> None:
    dataset = Weblog(0.02)
    with duckdb.connect() as connection:
        connection.execute(f"CREATE TABLE weblog ({dataset.columns})")
        for part in range(3):
            dataset.fill_duckdb(connection, part, 3)
        others = f"({dataset.query(0, 2)} UNION ALL {dataset.query(1, 2)})"
        assert connection.execute(f"FROM weblog EXCEPT {others}").fetchall() == []

        expected = {
            "count(DISTINCT view_id)": 1,
            "count(DISTINCT user_id)": 0.18,
            "count(DISTINCT client_addr)": 0.10,
            "count(DISTINCT url)": 0.18,
            "count(DISTINCT referrer)": 0.20,
            "count(DISTINCT title)": 0.09,
            "count(DISTINCT search_phrase)": 0.06,
            "count_if(search_phrase = '')": 0.87,
        }
        [counts] = connection.execute(f"SELECT {', '.join(expected)} FROM weblog").fetchall()
    assert [count / dataset.rows for count in counts] == pytest.approx(list(expected.values()), rel=0.01)


def test_a_file_is_split_only_at_semicolons_that_end_a_statement(tmp_path: Path) -> None:
    path = tmp_path / "queries.sql"
    path.write_text("""
        SELECT ';', E'\\';', $x$;$x$ AS ";"; -- a comment; and more
        -- name: twice
        SELECT/* ; /* ; */ ; */1;;
        -- name: twice
        SELECT 2""")
    assert read_queries(path) == {"q1": ["SELECT ';', E'\\';', $x$;$x$ AS \";\""], "twice": ["SELECT 1", "SELECT 2"]}


@pytest.mark.parametrize(("text", "message"), [("-- nothing", "no query"), ("TABLE t; DROP TABLE t", "statement 2")])
def test_a_file_holds_queries_and_nothing_else(tmp_path: Path, text: str, message: str) -> None:
    path = tmp_path / "queries.sql"
    path.write_text(text)
    with pytest.raises(BenchError, match=message):
        read_queries(path)


def node(name: str, *children: Node, rows: int = 10, loops: int = 1, **more: object) -> Node:
    kind = {"Node Type": "Custom Scan", "Custom Plan Provider": name} if "OpenCL" in name else {"Node Type": name}
    return {
        **kind,
        "Parent Relationship": "Outer",
        "Actual Rows": rows,
        "Actual Loops": loops,
        "Plans": children,
    } | more


@pytest.mark.parametrize(
    ("root", "place", "reasons"),
    [
        (node("Limit", node("Sort", node("OpenCLAggregate", node("Seq Scan", loops=0)))), Placement.WHOLLY, ()),
        (node("Limit", node("Sort", node("OpenCLAggregate", rows=9000))), Placement.PARTLY, ("sorting 9,000 rows",)),
        (node("WindowAgg", node("Sort", node("WindowAgg", node("OpenCLAggregate")))), Placement.WHOLLY, ()),
        (node("WindowAgg", node("Sort", node("OpenCLScan"))), Placement.PARTLY, ("WindowAgg",)),
        (node("WindowAgg", node("Unique", node("OpenCLAggregate"))), Placement.PARTLY, ("WindowAgg", "Unique")),
        (node("Aggregate", node("OpenCLScan")), Placement.PARTLY, ("Aggregate",)),
        (node("Result", node("OpenCLScan", loops=7)), Placement.PARTLY, ("running OpenCLScan 7 times",)),
        (node("OpenCLScan", Fallback="too many groups"), Placement.FELL_BACK, ("too many groups",)),
        ({"Node Type": "Custom Scan", "Custom Plan Provider": "OpenCLScan"}, Placement.CUT_OFF, ()),
        (node("Seq Scan"), Placement.NOT_AT_ALL, ("it costs more",)),
    ],
)
def test_a_plan_tells_where_a_query_ran(root: Node, place: Placement, reasons: tuple[str, ...]) -> None:
    assert locate(Plan({"Plan": root}), ["it costs more"]) == Where(place, reasons)


def test_a_time_out_makes_the_mean_a_bound_and_a_failure_is_left_out_of_it() -> None:
    results = [
        QueryResult("won", {OPENCL: Time(1), DUCKDB: Time(16)}),
        QueryResult("lost", {OPENCL: Time(100, timed_out=True), DUCKDB: Time(25)}),
        QueryResult("wrong", failure="1 rows instead of 2"),
    ]
    record = as_json([Subset("all 3", ["won", "lost", "wrong"])], results)
    assert record["losses"] == [{"query": "lost", "to": DUCKDB, "factor": 0.25, "bound": "upper"}]
    assert "| Geometric mean, all 3 (2 of 3 measured) | >10 | 20 (<2) |" in render(record)


@pytest.mark.parametrize(("bound", "verdict"), [(Bound.LOWER, "met"), (Bound.UPPER, "MISSED")])
def test_a_bound_meets_a_target_only_from_the_safe_side(
    capsys: pytest.CaptureFixture[str], bound: Bound, verdict: str
) -> None:
    Report(None).figure("speed-up", 3, "x", at_least(2), bound)
    assert f"target >= 2: {verdict}" in capsys.readouterr().out
