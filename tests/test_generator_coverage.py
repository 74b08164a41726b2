"""A run of the generator falls short if it seldom uses the device, and does not fall short by chance."""

from collections.abc import Callable
from random import Random

import pytest

from tests.generator.coverage import TABLES_FOR_EVERY_SHAPE, USUAL, Coverage

SHAPES = [shape for shape in USUAL if shape != "all"]
GOOD_OUTCOMES = [
    "on device",
    "wholly",
    "no recheck",
    "refined",
    "sorted",
    "index only",
    "narrowed",
    "in passes",
    "spilled",
]


def concluded(outcomes: Callable[[int, str], list[str]], shapes: list[str] = SHAPES) -> tuple[int, list[str]]:
    """Simulates a run with these outcomes for each table and shape. Returns its count of tables and its shortfalls."""
    coverage = Coverage()
    for table in range(2000):
        if coverage.is_conclusive():
            return table, coverage.shortfalls()
        for shape in shapes:
            coverage.add(table, [shape], outcomes(table, shape))
    raise AssertionError("the run does not end")


def test_a_run_that_uses_the_device_ends_at_once() -> None:
    assert concluded(lambda *_: GOOD_OUTCOMES) == (1, [])


def test_a_run_goes_on_after_unlucky_tables() -> None:
    tables, shortfalls = concluded(lambda table, _: GOOD_OUTCOMES if table >= 10 else [])
    assert tables > 10
    assert shortfalls == []


def test_wholly_correlated_tables_do_not_fail_by_chance() -> None:
    for seed in range(200):
        lucky = Random(seed).choices([True, False], [0.6, 0.4], k=2000)
        assert concluded(lambda table, _, lucky=lucky: GOOD_OUTCOMES if lucky[table] else [])[1] == []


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
    assert concluded(lambda table, _: GOOD_OUTCOMES if table % 5 == 4 else [])[1]


def test_one_declined_shape_falls_short() -> None:
    _, shortfalls = concluded(lambda _, shape: [] if shape == "join rows" else GOOD_OUTCOMES)
    assert [line.partition(":")[0] for line in shortfalls] == ["join rows"]


def test_one_declined_feature_falls_short() -> None:
    coverage = Coverage()
    for table in range(40):
        coverage.add(table, ["scan", "scan: like"], [])
        for shape in SHAPES * 5:
            coverage.add(table, [shape], GOOD_OUTCOMES)
    [shortfall] = coverage.shortfalls()
    assert shortfall.startswith("scan: like: only 0%")


def test_a_run_of_one_family_is_judged_by_that_family_alone(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(USUAL, "mode", {"wholly": 0.3})
    coverage = Coverage(["mode"])
    for table in range(TABLES_FOR_EVERY_SHAPE):
        coverage.add(table, ["mode", "mode: FILTER"], ["on device"])
    assert [line.partition(":")[0] for line in coverage.shortfalls()] == ["mode"]


def test_a_shape_that_is_never_written_falls_short() -> None:
    tables, shortfalls = concluded(lambda *_: GOOD_OUTCOMES, SHAPES[1:])
    assert tables == TABLES_FOR_EVERY_SHAPE
    assert {line.partition(":")[0] for line in shortfalls} == {SHAPES[0]}


def test_a_rare_outcome_that_never_comes_falls_short() -> None:
    tables, shortfalls = concluded(lambda *_: [outcome for outcome in GOOD_OUTCOMES if outcome != "spilled"])
    assert tables == TABLES_FOR_EVERY_SHAPE
    assert [line.partition(":")[0] for line in shortfalls] == ["many groups"]
