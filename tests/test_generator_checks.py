"""The generator accepts the answers and errors that PostgreSQL might give in another order of rows, and no others."""

from dataclasses import fields, replace

import pytest

from tests.generator.checks import errors
from tests.generator.checks.comparison import MismatchError, compare
from tests.generator.checks.cursors import cursor_difference
from tests.generator.checks.errors import Error
from tests.generator.data.literals import array_text, split_array
from tests.generator.sql.aggregates import Call
from tests.generator.sql.query import Alternatives, Query
from tests.support.session import Answer, Session


def is_accepted(session: Session, query: Query) -> bool:
    try:
        compare(session, session, query)
    except MismatchError:
        return False
    return True


def ordered(function: str, fractions: str = "", type_name: str = "numeric") -> Call:
    written = f"{function}({fractions}) WITHIN GROUP (ORDER BY x)"
    return Call(function, "x", None, type_name, written, gives_array="ARRAY" in fractions)


AMOUNTS = "unnest('{1.0, 1.00, 2, 2, 3}'::numeric[]) x"
FLOATS = "unnest('{0, -0, 1}'::float8[]) x"
# The mean is so far from 0 that subtracting the square of the sum from the sum of squares loses half of the digits.
OFFSET = "(SELECT 100000.1::float8 + g % 7 AS x, g % 3 AS y FROM generate_series(1, 100) g) s"
CONSTANT = "(SELECT 5::float8 AS x, g AS y FROM generate_series(1, 100) g) s"
VARIANCE = Call("var_pop", "x", compared_as="double precision")
CORRELATION = Call("corr", "y", None, "double precision", "corr(y, x)", regressor="x")
LIST = Call("array_agg", "x", written="array_agg(DISTINCT x)", gives_array=True)

RESULTS = [
    (AMOUNTS, ordered("mode"), ["1.0", "1.00"], ["1.000", "2::numeric", "NULL::numeric"]),
    (
        AMOUNTS,
        ordered("percentile_disc", "ARRAY[0, NULL, 1]"),
        ["ARRAY[1.0, NULL, 3]", "ARRAY[1.00, NULL, 3]"],
        ["ARRAY[1.0, NULL, 2]", "ARRAY[1.0, 3, 3]", "ARRAY[1.0, 3]", "'[0:2]={1.0,NULL,3}'::numeric[]"],
    ),
    (FLOATS, ordered("percentile_cont", "0", "float8"), ["0::float8", "'-0'::float8"], ["1e-300::float8"]),
    (FLOATS, ordered("percentile_cont", "0.75", "float8"), ["0.5::float8"], ["0.5000000000000001::float8"]),
    (AMOUNTS, LIST, ["ARRAY[1.0, 2, 3]", "ARRAY[1.00, 2, 3]"], ["ARRAY[1.0, 1.00, 2, 3]", "ARRAY[2, 1.0, 3]"]),
    (AMOUNTS, Call("stddev", "x"), ["stddev(x)"], ["round(stddev(x), 12)", "stddev(x) + 1e-20"]),
    (OFFSET, VARIANCE, ["var_pop(x ORDER BY x)", "var_pop(x::numeric)::float8"], ["avg(x * x) - avg(x) ^ 2"]),
    (OFFSET, CORRELATION, ["corr(y, x ORDER BY x)"], ["corr(y, x) + 1e-7", "NULL::float8", "'NaN'::float8"]),
    (CONSTANT, VARIANCE, ["0::float8"], ["1e-30::float8"]),
    (CONSTANT, CORRELATION, ["NULL::float8"], ["0::float8"]),
]


@pytest.mark.parametrize(("rows", "call", "right", "wrong"), RESULTS)
def test_results_of_aggregates(db: Session, rows: str, call: Call, right: list[str], wrong: list[str]) -> None:
    for result in right + wrong:
        query = Query("", f"SELECT {result} FROM {rows} GROUP BY ()", calls=[call], source=f"FROM {rows}")
        query.plain_sql = f"SELECT {call} {query.source}"
        assert is_accepted(db, query) == (result in right), result


def test_groups_of_repeated_sets_are_counted(db: Session) -> None:
    source = "FROM unnest('{1.0, 1.00, NULL}'::numeric[]) x GROUP BY GROUPING SETS (x, x, ())"
    for rows, is_right in [
        ("(NULL, 1), (1.0, 0), (1.00, 0), (NULL, 0), (NULL, 0)", True),
        ("(NULL, 1), (1.0, 0), (1.00, 0), (NULL, 0), (NULL, 1)", False),
        ("(NULL, 1), (1.0, 0), (1.00, 0), (1.0, 0), (NULL, 0)", False),
    ]:
        query = Query("", f"VALUES {rows}", keys=["x"], calls=[Call("grouping", "x")], source=source)
        query.plain_sql = f"SELECT x, grouping(x) {source}"
        assert is_accepted(db, query) == is_right, rows


@pytest.mark.parametrize(
    ("rows", "is_ordered", "may_repeat", "is_right"),
    [
        ("('b', 1), ('c', 2), ('d', 1)", True, False, True),
        ("('d', 1), ('a', 1), ('b', 2)", False, False, True),
        ("('d', 1), ('a', 1), ('b', 2)", True, False, False),
        ("('a', 1), ('a', 2), ('d', 1)", False, True, True),
        ("('a', 1), ('a', 2), ('d', 1)", False, False, False),
        ("('a', 1), ('b', 1), ('d', 1)", False, False, False),
        ("('a', 1), ('b', 2), ('e', 1)", False, False, False),
        ("('a', 1), ('z', 2), ('d', 1)", False, True, False),
    ],
)
def test_rows_that_tie(db: Session, rows: str, is_ordered: bool, may_repeat: bool, is_right: bool) -> None:
    classes = Alternatives("VALUES ('a', 1), ('b', 1), ('c', 1), ('d', 2), ('e', 3)", is_ordered, may_repeat)
    query = Query("", f"VALUES {rows}", plain_sql="VALUES ('a', 1), ('b', 2), ('d', 1)", alternatives=classes)
    assert is_accepted(db, query) == is_right


def test_the_elements_of_an_array_are_read_back(db: Session) -> None:
    values = ["", "NULL", None, 'a "b", {c}', "\\", "plain"]
    assert split_array(db.value("SELECT %s::text[]::text", (array_text(values),))) == ("{?,?,?,?,?,?}", values)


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


def test_a_cursor_may_choose_its_order_but_must_keep_it() -> None:
    def fetched(rows: str) -> Answer:
        return Answer((), [(str(step), row) for step, row in enumerate(rows)])

    unordered, want = Query("", ""), fetched("abcb")
    assert cursor_difference(unordered, fetched("cbab"), want) is None
    assert cursor_difference(Query("", "", order="ORDER BY 1"), fetched("cbab"), want)
    for wrong in ("abca", "abdb", "abc", "abcbb"):
        assert cursor_difference(unordered, fetched(wrong), want)
