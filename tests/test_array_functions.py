"""cl_filter, cl_positions and their _between forms."""

import pytest

from tests.generator.data.kinds import KINDS
from tests.generator.data.literals import array_text, quote
from tests.generator.sql.predicates import COMPARISONS
from tests.support.oracle import check_device, on_device
from tests.support.session import Session

ELEMENT_KINDS = {kind.base: kind for kind in reversed(KINDS) if kind.family in ("number", "moment", "time", "interval")}


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ("cl_filter(ARRAY[5, 1, NULL, 7, 5], '>', 2)", "{5,7,5}"),
        ("cl_filter(ARRAY[5, 1, NULL, 7], '<>', 5)", "{1,7}"),
        ("cl_filter(ARRAY[1, 2, 3], '<', 2.5)", "{1,2}"),
        ("cl_filter(ARRAY[1.0, 2.50, 1.00], '=', '1')", "{1.0,1.00}"),
        ("cl_filter('{-0, 0, NaN, -1}'::float8[], '>=', 0)", "{-0,0,NaN}"),
        ("cl_filter('[-2:0]={1, 2, 3}'::int[], '>', 1)", "{2,3}"),
        ("cl_positions(ARRAY[5, 1, NULL, 7], '>', 2)", "{1,4}"),
        ("cl_positions('[-2:0]={1, 2, 3}'::int[], '>', 1)", "{-1,0}"),
        ("cl_filter_between(ARRAY[4, 3, 2, 1], 2, 3)", "{3,2}"),
        ("cl_filter_between(ARRAY[4, 3, 2, 1], 1, 3, '(]')", "{3,2}"),
        ("cl_positions_between(ARRAY[4, 3, 2, 1], 1.5, 4, '[)')", "{2,3}"),
        ("cl_positions_between('{2024-01-01, 2024-02-01}'::date[], '2024-01-15', 'infinity')", "{2}"),
    ],
)
def test_matches_come_in_order(db: Session, call: str, result: str | None) -> None:
    with on_device(db):
        assert db.answer(f"SELECT {call}").rows == [(result,)]


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ("cl_filter('{}'::int[], '>', 1)", "{}"),
        ("cl_positions('{}'::date[], '>', '2024-01-01')", "{}"),
        ("cl_filter(ARRAY[1, 2], '>', 5)", "{}"),
        ("cl_filter(ARRAY[1, 2], '<>', NULL)", "{}"),
        ("cl_filter(ARRAY[NULL::int], '<>', 1)", "{}"),
        ("cl_positions_between(ARRAY[1, 2], 2, 1)", "{}"),
        ("cl_filter(NULL::int[], '>', 1)", None),
        ("cl_positions_between(NULL::int[], 1, 2)", None),
    ],
)
def test_no_matches_and_no_array(db: Session, call: str, result: str | None) -> None:
    assert db.answer(f"SELECT {call}").rows == [(result,)]


@pytest.mark.parametrize("base", ELEMENT_KINDS)
def test_the_edges_of_each_type(db: Session, base: str) -> None:
    kind = ELEMENT_KINDS[base]
    array = f"{quote(array_text([*kind.edges, None, *kind.extremes]))}::{base}[]"
    for op in COMPARISONS:
        matching = f"FROM unnest({array}) WITH ORDINALITY u(e, n) WHERE e {op} o ORDER BY n"
        check_device(
            db,
            f"SELECT o, cl_filter({array}, '{op}', o), cl_positions({array}, '{op}', o) FROM unnest({array}) o",
            f"SELECT o, ARRAY(SELECT e {matching}), ARRAY(SELECT n::int {matching}) FROM unnest({array}) o",
        )


def test_a_toasted_array_of_millions(db: Session) -> None:
    db.run("CREATE TABLE t AS SELECT ARRAY(SELECT nullif(g % 100003, 1) FROM generate_series(1, 2200000) g) AS a")
    check_device(
        db,
        "SELECT cl_positions(a, '<', 3), cl_filter(a, '>', 100000) FROM t",
        "SELECT array_agg(n::int ORDER BY n) FILTER (WHERE e < 3), array_agg(e ORDER BY n) FILTER (WHERE e > 100000) "
        "FROM t, unnest(a) WITH ORDINALITY u(e, n)",
    )


def test_parameters_bound_by_a_driver(db: Session) -> None:
    with on_device(db):
        assert db.value("SELECT cl_filter(%s::int[], %s, %s)", ([1, None, 30, 2], "<", "10")) == [1, 2]


@pytest.mark.parametrize(
    ("call", "sqlstate"),
    [
        ("cl_filter(ARRAY[[1, 2], [3, 4]], '>', 1)", "0A000"),
        ("cl_positions_between(ARRAY[[1, 2], [3, 4]], 1, 2)", "0A000"),
        ("cl_filter(ARRAY[1], 'like', 1)", "22023"),
        ("cl_filter_between(ARRAY[1], 1, 2, '')", "22023"),
        ("cl_filter(ARRAY[1], NULL, 1)", "22004"),
        ("cl_filter(ARRAY[1], '>', now())", "42883"),
        ("cl_filter(ARRAY[1], '>', 'one')", "22P02"),
    ],
)
def test_errors(db: Session, call: str, sqlstate: str) -> None:
    assert db.error(f"SELECT {call}").sqlstate == sqlstate
