"""Decides whether an answer is right, where ties leave an engine a choice of rows and of their order."""

from collections.abc import Callable, Sequence
from datetime import date
from decimal import Decimal

from bench.engines import Rows
from bench.errors import BenchError
from bench.libpq import Column
from bench.suite.sql import Ordering
from bench.values import same_rows, tolerance, unmatched

# Runs a query on the engine that is taken to be right.
Ask = Callable[[str], Rows]


class WrongAnswerError(BenchError):
    """Two engines disagree, and ties do not explain it."""


def check_answer(sql: str, columns: Sequence[Column], answer: Rows, expected: Rows, ask: Ask) -> None:
    """Raises WrongAnswerError unless the answer is the expected one, or differs from it only in rows that tie.

    Such an answer is right if each of its rows is a row of the query without its LIMIT, and has the sort keys that the
    expected answer has at the same position.
    """
    slack = tolerance(columns)
    if same_rows(answer, expected, slack):
        return
    if len(answer) != len(expected):
        raise WrongAnswerError(f"{len(answer)} rows instead of {len(expected)}")

    shown = len(columns)
    ordering = Ordering.of(sql, [column.name for column in columns])
    keyed = expected if ordering.width == shown else ask(ordering.body + ordering.tail)
    wanted = [(*row, *peer[shown:]) for row, peer in zip(answer, keyed, strict=True)]
    for number, (row, peer) in enumerate(zip(wanted, keyed, strict=True), 1):
        keys, peer_keys = (tuple(each[index] for index in ordering.key_positions) for each in (row, peer))
        if not same_rows([keys], [peer_keys], slack):
            raise WrongAnswerError(f"row {number} is {row[:shown]} instead of {peer[:shown]}")

    strays = unmatched(wanted, keyed, slack)
    if strays and ordering.is_limited:
        strays = unmatched(wanted, ask(_candidates(ordering, wanted)), slack)
    if strays:
        raise WrongAnswerError(f"{len(strays)} rows are wrong or out of place, such as {strays[0][:shown]}")


def _candidates(ordering: Ordering, rows: Rows) -> str:
    """The query without its LIMIT, narrowed to the values in these rows so that its answer stays small."""
    conditions = ["true"]
    for index, values in enumerate(zip(*rows, strict=True)):
        if all(value is None or _is_exact(value) for value in values):
            literals = sorted({_literal(value) for value in values if value is not None})
            tests = [f"c{index} IN ({', '.join(literals)})"] * bool(literals) + [f"c{index} IS NULL"] * (None in values)
            conditions.append(f"({' OR '.join(tests)})")
    names = ", ".join(f"c{index}" for index in range(ordering.width))
    return f"SELECT * FROM ({ordering.body}) AS unlimited ({names}) WHERE {' AND '.join(conditions)}"


def _is_exact(value: object) -> bool:
    """Whether both engines read the value's text alike. A fraction may be a float in one, and brackets may be JSON."""
    if isinstance(value, str):
        return not value.startswith(("{", "["))
    return isinstance(value, int | date) or (isinstance(value, Decimal) and value.as_tuple().exponent == 0)


def _literal(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"
