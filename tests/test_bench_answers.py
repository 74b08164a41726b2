"""The benchmark accepts every answer that ties and rounding allow, and no other."""

from collections.abc import Iterator
from decimal import Decimal

import duckdb
import pytest

from bench.answers import check_typed
from bench.engines import Rows
from bench.errors import BenchError
from bench.libpq import Column
from bench.suite.checking import WrongAnswerError, check_answer
from bench.values import from_text

TOP = "SELECT name, score FROM scores ORDER BY score DESC NULLS LAST LIMIT 3"
PAGE = "SELECT name, score FROM scores ORDER BY 2 DESC LIMIT 2 OFFSET 2"
HIDDEN_KEY = "SELECT name FROM scores ORDER BY coalesce(score, 0) DESC LIMIT 2"
ANY_GROUPS = "SELECT score, count(*) FROM scores GROUP BY score LIMIT 2"
UNORDERED = "SELECT name FROM scores WHERE score = 5"
FLOATS = "SELECT score, avg(score / 3) FROM scores WHERE score > 4 GROUP BY score"


@pytest.fixture(scope="module")
def reference() -> Iterator[duckdb.DuckDBPyConnection]:
    with duckdb.connect() as connection:
        connection.execute("""
            CREATE TABLE scores AS FROM
            (VALUES ('a', 9), ('b', 5), ('c', 5), ('it''s', 5), (NULL, 5), ('e', 1), ('f', NULL)) AS v (name, score)""")
        yield connection


def check(reference: duckdb.DuckDBPyConnection, sql: str, answer: Rows) -> None:
    columns = [Column(name, 0) for name in reference.sql(sql).columns]
    check_answer(sql, columns, answer, reference.execute(sql).fetchall(), lambda sql: reference.execute(sql).fetchall())


@pytest.mark.parametrize(
    ("sql", "answer"),
    [
        (TOP, [("a", 9), ("b", 5), ("c", 5)]),
        (TOP, [("a", 9), (None, 5), ("it's", 5)]),
        (PAGE, [(None, 5), ("b", 5)]),
        (HIDDEN_KEY, [("a",), ("b",)]),
        (HIDDEN_KEY, [("a",), ("it's",)]),
        (ANY_GROUPS, [(None, 1), (5, 4)]),
        (ANY_GROUPS, [(1, 1), (Decimal(9), 1)]),
        (UNORDERED, [(None,), ("it's",), ("c",), ("b",)]),
        (FLOATS, [(5, Decimal("1.6666666666666667")), (9, 3.0000000000001)]),
    ],
)
def test_a_right_answer_passes(reference: duckdb.DuckDBPyConnection, sql: str, answer: Rows) -> None:
    check(reference, sql, answer)


@pytest.mark.parametrize(
    ("sql", "answer"),
    [
        pytest.param(TOP, [("a", 9), ("b", 5)], id="too few rows"),
        pytest.param(TOP, [("b", 5), ("a", 9), ("c", 5)], id="out of order"),
        pytest.param(TOP, [("b", 5), ("c", 5), ("it's", 5)], id="the first row is missing"),
        pytest.param(TOP, [("a", 9), ("b", 5), ("e", 5)], id="a row that does not tie"),
        pytest.param(TOP, [("a", 9), ("b", 5), ("b", 5)], id="a row twice"),
        pytest.param(PAGE, [("a", 9), ("b", 5)], id="no offset"),
        pytest.param(HIDDEN_KEY, [("a",), ("e",)], id="a hidden key that does not tie"),
        pytest.param(HIDDEN_KEY, [("b",), ("a",)], id="out of order by a hidden key"),
        pytest.param(ANY_GROUPS, [(9, 1), (5, 3)], id="a wrong count"),
        pytest.param(UNORDERED, [("b",), ("c",), ("it's",), ("",)], id="an empty string for NULL"),
        pytest.param(FLOATS, [(5, 1.6667), (9, 3.0)], id="a float too far off"),
    ],
)
def test_a_wrong_answer_fails(reference: duckdb.DuckDBPyConnection, sql: str, answer: Rows) -> None:
    with pytest.raises(WrongAnswerError):
        check(reference, sql, answer)


def test_text_is_read_by_its_type() -> None:
    columns = [Column("padded", 1042), Column("text", 25), Column("numeric", 1700), Column("date", 1082)]
    assert from_text([("a  ", "a ", "1.50", "infinity")], columns) == [("a", "a ", Decimal("1.5"), "infinity")]


@pytest.mark.parametrize("wrong", [("b", "2", "0.5001"), ("b", "3", "0.5"), ("b", "2", None), ("a", "1", "0.25")])
def test_a_single_query_may_differ_only_in_order_padding_and_rounding(wrong: tuple[str | None, ...]) -> None:
    expected = [("a", 1, 0.25), ("b", 2, 0.5)]
    check_typed(expected, [("b  ", "2", "0.5000000000001"), ("a", "1", "0.25")], "right")
    with pytest.raises(BenchError, match="instead of"):
        check_typed(expected, [("a", "1", "0.25"), wrong], "wrong")
