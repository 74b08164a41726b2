"""Compares the extension's answers with those of the test oracle: PostgreSQL alone, in the same session."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.plans import AGGREGATE, SCAN, Plan, analyze
from tests.support.pushdown import device_joins, hash_joins
from tests.support.session import Answer, Params, Session, TextRow

PLAIN = {"opencl.enabled": "off", "enable_seqscan": "on"}
DEVICE_JOINS = {"enable_hashjoin": "off", "enable_mergejoin": "off", "enable_nestloop": "off"}
FLOAT_TYPES = (700, 701)


def expected(session: Session, sql: str, params: Params = None) -> Answer:
    with session.settings(PLAIN):
        return session.answer(sql, params)


def difference(got: Answer, want: Answer) -> str | None:
    """Describes how two answers differ as multisets of text, or returns None if they do not."""
    if got.types != want.types:
        return f"column types {got.types}, expected {want.types}"
    if got.rows == want.rows:
        return None
    got_rows, want_rows = Counter(got.rows), Counter(want.rows)
    if got_rows == want_rows:
        return None
    extra, missing = list(got_rows - want_rows), list(want_rows - got_rows)
    return (
        f"{len(got.rows)} rows, expected {len(want.rows)}\n"
        f"unexpected: {extra[:5]!s:.1500}\nmissing: {missing[:5]!s:.1500}"
    )


def assert_same(got: Answer, want: Answer, tolerance: float = 0) -> None:
    """Asserts that the answers agree. If floats have a relative `tolerance`, other columns must identify each row."""
    found = difference(got, want)
    if found and tolerance and got.types == want.types and len(got.rows) == len(want.rows):
        got_floats, want_floats = _floats_by_key(got), _floats_by_key(want)
        assert got_floats.keys() == want_floats.keys(), found
        for key, values in got_floats.items():
            for a, b in zip(values, want_floats[key], strict=True):
                close = a and b and math.isclose(float(a), float(b), rel_tol=tolerance)
                assert a == b or close, f"{a}, expected {b}, in the row of {key}"
    else:
        assert not found, found


def _floats_by_key(answer: Answer) -> dict[TextRow, TextRow]:
    def part(row: TextRow, floats: bool) -> TextRow:
        cells = zip(row, answer.types, strict=True)
        return tuple(cell for cell, oid in cells if (oid in FLOAT_TYPES) == floats)

    split = {part(row, floats=False): part(row, floats=True) for row in answer.rows}
    assert len(split) == len(answer.rows), "the exact columns do not identify the rows"
    return split


@contextmanager
def on_device(session: Session) -> Iterator[None]:
    """Asserts that the block launches a kernel and reports no fault."""
    before = session.launches()
    yield
    warnings = session.take_notices("WARNING")
    assert not warnings, warnings
    assert session.launches() > before, "no kernel was launched"


def check_answer(session: Session, sql: str, params: Params = None, tolerance: float = 0) -> Answer:
    """Asserts that the answer is right, by whichever plan."""
    got = session.answer(sql, params)
    assert_same(got, expected(session, sql, params), tolerance)
    return got


def check_device(session: Session, sql: str, plain_sql: str | None = None) -> Answer:
    """Asserts that the device ran, and that the answer is PostgreSQL's to `plain_sql`."""
    with on_device(session):
        got = session.answer(sql)
    assert_same(got, expected(session, plain_sql or sql))
    return got


def check_node(
    session: Session,
    provider: str,
    sql: str,
    params: Params = None,
    *,
    tolerance: float = 0,
    may_skip: bool = False,
) -> Plan:
    """Asserts that the node gave the right answer. Returns the analysed plan.

    `may_skip` is for queries that the segments' minimums and maximums could answer without a launch.
    """
    before = session.launches()
    check_answer(session, sql, params, tolerance)
    launched = session.launches() > before
    plan = analyze(session, sql, params)
    assert plan.all(provider), f"no {provider} for {sql:.300}: {plan}"
    assert not plan.fallbacks(), f"{sql:.300} fell back: {plan.fallbacks()}"
    assert launched or may_skip, f"no kernel was launched for {sql:.300}: {plan}"
    return plan


def check_scan(session: Session, sql: str, params: Params = None, may_skip: bool = False) -> Plan:
    return check_node(session, SCAN, sql, params, may_skip=may_skip)


def check_aggregate(session: Session, sql: str, *, tolerance: float = 0, may_skip: bool = False) -> Plan:
    return check_node(session, AGGREGATE, sql, tolerance=tolerance, may_skip=may_skip)


def check_join(session: Session, sql: str, *aliases: str, may_skip: bool = False) -> Plan:
    """Asserts that the device joined and gave the right answer, with PostgreSQL's joins disabled.

    Returns the analysed plan. `aliases`, if there are any, are all the relations that the device must have joined.
    """
    before = session.launches()
    with session.settings(DEVICE_JOINS):
        got = session.answer(sql)
        launched = session.launches() > before
        plan = analyze(session, sql)
    assert_same(got, expected(session, sql))
    assert hash_joins(plan), f"no join on the device for {sql:.300}: {plan}"
    assert not plan.fallbacks(), f"{sql:.300} fell back: {plan.fallbacks()}"
    assert launched or may_skip, f"no kernel was launched for {sql:.300}: {plan}"
    assert not aliases or device_joins(plan) == set(aliases), f"{sql:.300} joined {device_joins(plan)}: {plan}"
    return plan


def check_error(session: Session, sql: str, sqlstate: str) -> None:
    """Asserts that the statement raises this error, with and without the device."""
    with session.settings(PLAIN):
        report = session.error(sql)
    assert report.sqlstate == sqlstate, f"without the device: {report}"
    report = session.error(sql)
    assert report.sqlstate == sqlstate, report
