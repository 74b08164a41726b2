"""Runs a query in one session, and leaves the session and the tables as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from tests.generator.checks.errors import Error
from tests.generator.sql.query import Query
from tests.support.plans import Plan, analyze
from tests.support.session import Answer, Session


@contextmanager
def _prepared(session: Session, query: Query, sql: str) -> Iterator[str]:
    """Yields the statement that runs `sql`."""
    before, statement = query.statements(sql)
    try:
        if before:
            session.run("; ".join(before))
        yield statement
    finally:
        if not session.connection.closed:
            session.rollback()


def ask(session: Session, query: Query, sql: str) -> Answer:
    """Returns the answer. For a cursor it holds the rows of all steps, each preceded by the number of its step."""
    with _prepared(session, query, sql) as statement:
        if not query.steps:
            return session.answer(statement)
        session.run(statement)
        answers = [session.answer(step) for step in query.steps]
        rows = [(str(number), *row) for number, answer in enumerate(answers) for row in answer.rows]
        return Answer(tuple(oid for answer in answers for oid in answer.types), rows)


def attempt(session: Session, query: Query, sql: str) -> Answer | Error:
    try:
        return ask(session, query, sql)
    except psycopg.Error as error:
        if session.connection.closed:
            raise
        return Error.of(error.diag)


def analyzed_plan(session: Session, query: Query) -> Plan:
    with _prepared(session, query, query.sql) as statement:
        return analyze(session, statement)


def transcript(query: Query) -> list[str]:
    """Returns the statements with which psql can repeat the query."""
    before, statement = query.statements(query.sql)
    return [*before, statement, *query.steps, *(["ROLLBACK"] if query.in_transaction else [])]
