"""A short run of the query generator, and its verdicts. `python -m tests.generator` makes long runs."""

from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.generator.__main__ import judge
from tests.generator.checks.comparison import BadQueryError, DeviceFaultError, MismatchError, compare
from tests.generator.runner import Runner
from tests.generator.sql.query import Query
from tests.support import effort, live
from tests.support.pauses import take_out
from tests.support.session import Session


def test_generated_queries_get_postgresqls_answers(db: Session, other: Session, mode: str) -> None:
    if mode == "shared":
        # Even the smallest tables then have a follower.
        take_out("few_pages", db)
        live.allow(db)
    runner = Runner(db, other, effort.SEED)
    runner.run(effort.GENERATED_QUERIES)
    assert runner.conclude() == [], f"\n{runner.coverage}"
    assert db.rows("SELECT rolname FROM pg_roles WHERE rolname LIKE 'opencl_generator%'") == []


@pytest.mark.parametrize(
    ("raised", "shortfalls", "status"),
    [(None, [], 0), (MismatchError, [], 1), (DeviceFaultError, [], 3), (None, ["all: only 0%"], 3)],
)
def test_exit_statuses(raised: type[Exception] | None, shortfalls: list[str], status: int) -> None:
    runner = Mock(Runner, **{"run.side_effect": raised, "conclude.return_value": shortfalls})
    assert judge(runner, 100, None)[0] == status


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
