"""Compares a query's result on the device with its result on PostgreSQL alone."""

import psycopg

from tests.generator.checks import errors
from tests.generator.checks.cursors import cursor_difference
from tests.generator.checks.errors import Error
from tests.generator.checks.execution import ask, attempt
from tests.generator.checks.groups import group_difference
from tests.generator.checks.ties import alternatives_difference, limit_difference
from tests.generator.sql.query import Query
from tests.support.oracle import difference
from tests.support.session import Answer, Session


class CaseError(AssertionError):
    """A case went wrong."""


class MismatchError(CaseError):
    """The device's answer or error is not PostgreSQL's."""


class DeviceFaultError(CaseError):
    """The device is missing or has failed, so that later queries would not reach it."""


class BadQueryError(CaseError):
    """PostgreSQL alone raised an error that the generator does not foresee."""


def failure_type(error: CaseError | psycopg.Error) -> type[CaseError]:
    """An error outside a comparison, such as a lost connection, counts as a mismatch unless the device caused it."""
    if isinstance(error, CaseError):
        return type(error)
    return DeviceFaultError if errors.is_device_fault(Error.of(error.diag)) else MismatchError


def compare(device: Session, plain: Session, query: Query) -> Answer | Error:
    """Returns the answer or the error of the device's session, and raises a CaseError if it is not right."""
    want = attempt(plain, query, query.plain_sql)
    if isinstance(want, Error) and not errors.is_foreseen(query, want):
        raise BadQueryError(f"the generator wrote a bad query: {want}")

    got = attempt(device, query, query.sql)
    warnings = device.take_notices("WARNING")
    device.notices.clear()
    if isinstance(got, Error) and errors.is_device_fault(got):
        raise DeviceFaultError(f"the device failed: {got}")

    if query.guarded_sql and isinstance(want, Error) and isinstance(got, Answer):
        want = attempt(plain, query, query.guarded_sql)
    if isinstance(got, Answer) and isinstance(want, Answer):
        if found := _difference(plain, query, got, want):
            raise MismatchError(found)
    elif not (isinstance(got, Error) and isinstance(want, Error) and errors.is_same(query, got, want)):
        raise MismatchError(f"expected {want!s:.1000}\ngot {got!s:.1000}")

    if any(errors.is_device_fault(warning) for warning in warnings):
        raise DeviceFaultError(f"the device failed: {warnings}")
    if warnings:
        raise MismatchError(f"the device's session warned: {warnings}")
    return got


def _difference(plain: Session, query: Query, got: Answer, want: Answer) -> str | None:
    if got == want:
        return None
    if query.steps:
        return cursor_difference(query, got, want)
    if query.ranking_sql:
        return limit_difference(got, want, ask(plain, query, query.ranking_sql))
    found = difference(got, want)
    if query.alternatives and (found or query.alternatives.is_ordered):
        return alternatives_difference(query.alternatives, got, want, ask(plain, query, query.alternatives.sql))
    if (found or query.order) and (query.calls or query.keys) and got.types == want.types:
        return group_difference(query, got, lambda sql: ask(plain, query, sql))
    return found
