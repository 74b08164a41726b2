"""The summary of the benchmark's result files shows whole suites, with their losses and bounds, and the live table."""

from pathlib import Path
from xml.etree import ElementTree

import pytest

from bench.report import Report
from bench.suite.definition import DUCKDB, OPENCL, Subset
from bench.suite.results import QueryResult, Time, as_json
from bench.summary.__main__ import main

SVG = "{http://www.w3.org/2000/svg}"
WON = QueryResult("won", {OPENCL: Time(1), DUCKDB: Time(16)})
CUT_OFF = QueryResult("lost", {OPENCL: Time(100, timed_out=True), DUCKDB: Time(25)})


def begin(path: Path, case: str, device: str = "Card (GPU)") -> Report:
    report = Report(path)
    report.fact("device", device)
    report.fact("scale", 10)
    report.begin(case)
    return report


def suite_file(folder: Path, case: str, size: int, results: list[QueryResult], device: str = "Card (GPU)") -> Path:
    path = folder / f"{case}.json"
    names = [result.name for result in results]
    begin(path, case, device).suite(as_json([Subset(f"all {size}", names)], results))
    return path


def summarise(folder: Path, *files: Path) -> tuple[list[str | None], ElementTree.Element]:
    """Returns the chart's texts and the chart."""
    main([*map(str, files), "--chart", str(folder / "chart.svg")])
    chart = ElementTree.parse(folder / "chart.svg").getroot()
    return [element.text for element in chart.iter(f"{SVG}text")], chart


def test_suites_of_several_files_show_their_losses(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    alone = QueryResult("alone", {OPENCL: Time(3)})
    weblog = suite_file(tmp_path, "weblog", 3, [WON, CUT_OFF, QueryResult("wrong", failure="no rows")])
    texts, chart = summarise(tmp_path, weblog, suite_file(tmp_path, "tpch", 22, [alone]))
    printed = capsys.readouterr().out
    assert "| TPC-H, 1 of 22 queries | 3 ms | not run |  |  |" in printed
    assert "| Web log, 2 of 3 queries | >10 ms | 20 ms | <2x | 1: `lost` by >4x |" in printed
    assert {"opencl_ext on Card (GPU), scale 10", ">10", "DuckDB wins 1 of 2", "DuckDB was not run"} <= set(texts)
    assert "PostgreSQL" not in texts
    assert [len(chart.findall(f"{SVG}{mark}")) for mark in ("circle", "polygon")] == [1, 1]


def test_the_chart_does_not_mix_devices(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    files = [suite_file(tmp_path, case, 1, [WON]) for case in ("tpch", "weblog")]
    texts, _ = summarise(tmp_path, *files, suite_file(tmp_path, "dashboard", 1, [WON], "Other (GPU)"))
    assert "Dashboards" not in texts
    assert "the chart leaves out Other (GPU), scale 10" in capsys.readouterr().err


def test_the_live_table_alone_makes_a_chart_unless_it_failed(tmp_path: Path) -> None:
    path = tmp_path / "live.json"
    report = begin(path, "live")
    report.section("at rest")
    report.median("query", [1.5], "ms")
    report.section("2,000 transactions a second")
    report.figure("transactions", 1234, "/s")
    report.median("query in the last fifth", [3], "ms")
    report.figure("99% of queries within", 4, "ms")
    report.end(1)
    assert {"At rest", "1.5", "1,200 writes a second", "3 (99% within 4)"} <= set(summarise(tmp_path, path)[0])

    report.failure("the device differs from PostgreSQL")
    report.end(1)
    with pytest.raises(SystemExit, match="no file has a time"):
        summarise(tmp_path, path)
