"""A quick run of the query generator, and tests of its judgement. `python -m tests.generator` makes long runs."""

from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from random import Random
from unittest.mock import Mock

import pytest

from tests.generator.__main__ import judge
from tests.generator.checks import errors
from tests.generator.checks.comparison import BadQueryError, DeviceFaultError, MismatchError, compare
from tests.generator.checks.cursors import cursor_difference
from tests.generator.checks.errors import Error
from tests.generator.coverage import TABLES_FOR_EVERY_SHAPE, USUAL, Coverage
from tests.generator.runner import Runner
from tests.generator.sql.query import Query
from tests.support import effort, live
from tests.support.pauses import take_out
from tests.support.session import Answer, Session

SHAPES = [shape for shape in USUAL if shape != "all"]
WELL = ["on device", "wholly", "no recheck", "refined", "sorted", "index only", "narrowed", "in passes", "spilled"]


def test_generated_queries_get_postgresqls_answers(db: Session, other: Session, mode: str) -> None:
    if mode == "shared":
        # Even the smallest tables then have a follower.
        take_out("few_pages", db)
        live.allow(db)
    runner = Runner(db, other, effort.SEED)
    runner.run(effort.GENERATED_QUERIES)
    assert runner.conclude() == [], f"\n{runner.tally}"
    assert db.rows("SELECT rolname FROM pg_roles WHERE rolname LIKE 'opencl_generator%'") == []


def concluded(outcomes: Callable[[int, str], list[str]], shapes: list[str] = SHAPES) -> tuple[int, list[str]]:
    """How many tables a run takes whose queries have these outcomes, by table and shape, and its shortfalls."""
    coverage = Coverage()
    for table in range(2000):
        if coverage.is_conclusive():
            return table, coverage.shortfalls()
        for shape in shapes:
            coverage.add(table, [shape], outcomes(table, shape))
    raise AssertionError("the run does not end")


def test_a_run_that_uses_the_device_ends_at_once() -> None:
    assert concluded(lambda *_: WELL) == (1, [])


def test_a_run_goes_on_after_unlucky_tables() -> None:
    tables, shortfalls = concluded(lambda table, _: WELL if table >= 10 else [])
    assert tables > 10
    assert shortfalls == []


def test_wholly_correlated_tables_do_not_fail_by_chance() -> None:
    for seed in range(200):
        lucky = Random(seed).choices([True, False], [0.6, 0.4], k=2000)
        assert concluded(lambda table, _, lucky=lucky: WELL if lucky[table] else [])[1] == []


def test_one_table_proves_nothing_however_many_queries_it_has() -> None:
    coverage = Coverage()
    for shape in SHAPES * 200:
        coverage.add(0, [shape], [])
    assert coverage.shortfalls() == []
    assert not coverage.is_conclusive()


@pytest.mark.parametrize("outcomes", [[], ["fell back"], ["raised"], ["on device"]], ids=str)
def test_a_device_that_decides_nothing_falls_short(outcomes: list[str]) -> None:
    tables, shortfalls = concluded(lambda *_: outcomes)
    assert shortfalls
    assert tables < 40


def test_a_device_that_is_seldom_used_falls_short() -> None:
    assert concluded(lambda table, _: WELL if table % 5 == 4 else [])[1]


def test_one_declined_shape_falls_short() -> None:
    _, shortfalls = concluded(lambda _, shape: [] if shape == "join rows" else WELL)
    assert [line.partition(":")[0] for line in shortfalls] == ["join rows"]


def test_one_declined_feature_falls_short() -> None:
    coverage = Coverage()
    for table in range(40):
        coverage.add(table, ["scan", "scan: like"], [])
        for shape in SHAPES * 5:
            coverage.add(table, [shape], WELL)
    [shortfall] = coverage.shortfalls()
    assert shortfall.startswith("scan: like: only 0%")


def test_a_run_of_one_family_is_judged_by_that_family_alone(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(USUAL, "mode", {"wholly": 0.3})
    coverage = Coverage(["mode"])
    for table in range(TABLES_FOR_EVERY_SHAPE):
        coverage.add(table, ["mode", "mode: FILTER"], ["on device"])
    assert [line.partition(":")[0] for line in coverage.shortfalls()] == ["mode"]


def test_a_shape_that_is_never_written_falls_short() -> None:
    tables, shortfalls = concluded(lambda *_: WELL, SHAPES[1:])
    assert tables == TABLES_FOR_EVERY_SHAPE
    assert {line.partition(":")[0] for line in shortfalls} == {SHAPES[0]}


def test_a_rare_outcome_that_never_comes_falls_short() -> None:
    tables, shortfalls = concluded(lambda *_: [outcome for outcome in WELL if outcome != "spilled"])
    assert tables == TABLES_FOR_EVERY_SHAPE
    assert [line.partition(":")[0] for line in shortfalls] == ["many groups"]


@pytest.mark.parametrize(
    ("raised", "shortfalls", "status"),
    [(None, [], 0), (MismatchError, [], 1), (DeviceFaultError, [], 3), (None, ["all: only 0%"], 3)],
)
def test_exit_statuses(raised: type[Exception] | None, shortfalls: list[str], status: int) -> None:
    runner = Mock(Runner, **{"run.side_effect": raised, "conclude.return_value": shortfalls})
    assert judge(runner, 100, None)[0] == status


def test_every_field_of_an_error_counts() -> None:
    want = Error("22012", "division by zero")
    single, varied = Query("", "", raises=("22",)), Query("", "", fallible=True)
    assert errors.is_same(single, want, want)
    for field in fields(Error):
        got = replace(want, **{field.name: "other"})
        assert not errors.is_same(single, got, want)
        assert errors.is_same(varied, got, want) == (field.name == "message")


def test_the_error_of_another_row_keeps_its_context() -> None:
    varied, want = Query("", "", fallible=True), Error("22012", "division by zero")
    assert errors.is_same(varied, Error("22003", "integer out of range"), want)
    assert not errors.is_same(varied, Error("22003", "integer out of range", context=("ours",)), want)
    assert not errors.is_same(varied, Error("XX000", "integer out of range"), want)


def raising(options: str) -> str:
    return f"DO $$ BEGIN RAISE 'refused' USING ERRCODE = '22000', {options}; END $$"


@pytest.mark.parametrize(
    ("sql", "plain_sql", "verdict"),
    [
        ("SELECT 1", "SELECT 2", MismatchError),
        ("SELECT 1 / 0", "SELECT 1", MismatchError),
        ("SELECT 1", "SELECT 1 / 0", MismatchError),
        (raising("CONSTRAINT = 'one'"), raising("CONSTRAINT = 'other'"), MismatchError),
        ("SELECT lastval()", "SELECT 1", MismatchError),
        ("SELECT 1", "SELECT no_such_column", BadQueryError),
    ],
)
def test_differences_are_noticed(fresh: Session, sql: str, plain_sql: str, verdict: type[Exception]) -> None:
    with pytest.raises(verdict):
        compare(fresh, fresh, Query("", sql, plain_sql=plain_sql))


def test_a_missing_device_is_not_a_wrong_answer(fresh: Session, other: Session) -> None:
    fresh.set("opencl.device", "no such device")
    status, [reason] = judge(Runner(fresh, other, seed=1), 1, None)
    Path(reason.rpartition("psql -f ")[2]).unlink()
    assert status == 3
    assert 'no usable OpenCL device matches "no such device"' in reason


def test_a_cursor_may_choose_its_order_but_must_keep_it() -> None:
    def fetched(rows: str) -> Answer:
        return Answer((), [(str(step), row) for step, row in enumerate(rows)])

    unordered, want = Query("", ""), fetched("abcb")
    assert cursor_difference(unordered, fetched("cbab"), want) is None
    assert cursor_difference(Query("", "", order="ORDER BY 1"), fetched("cbab"), want)
    for wrong in ("abca", "abdb", "abc", "abcbb"):
        assert cursor_difference(unordered, fetched(wrong), want)
