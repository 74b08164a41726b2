"""Planning and binding take time and memory in proportion to a query's text, and can be interrupted."""

import subprocess
import time
from collections.abc import Iterator

import pytest

from tests.support.cluster import Cluster, server_account
from tests.support.oracle import check_aggregate, check_answer, check_device
from tests.support.processes import status
from tests.support.session import Session

# Far more than any of these queries needs, and far less than one that doubles with each level.
SPARE_BYTES = 400 << 20
SECONDS = 20


@pytest.fixture(scope="module")
def capped(shared_server: Cluster) -> Iterator[Session]:
    """A session whose memory is limited. Its worker has started before, and so does not inherit the limit."""
    with shared_server.connect() as session:
        session.run_each(
            """SET opencl.context = backend;
            CREATE TEMP TABLE t AS
            SELECT g AS k, nullif(g % 100, 7) AS z, nullif(g % 3, 2) = 0 AS b, 's' || g % 200 AS s,
                CASE WHEN g % 50 = 0 THEN 'NaN' ELSE g / 10.0 END::numeric(9, 1) AS n, g::float8 AS f
            FROM generate_series(1, 400) g;
            CREATE INDEX ON t USING opencl (k, z, b, s, n, f)""",
            "VACUUM ANALYZE t",
        )
        check_device(session, "SELECT count(*) FROM t WHERE z > 5")
        limit = (int(status(session.pid)["VmSize"].split()[0]) << 10) + SPARE_BYTES
        subprocess.run(["prlimit", f"--pid={session.pid}", f"--as={limit}"], check=True, **server_account())
        session.set("statement_timeout", f"{SECONDS}s")
        yield session
    assert shared_server.new_trouble() == []


def nest(level: str, innermost: str, depth: int) -> str:
    """Puts `innermost` in the place of `{x}`, and that again, with `{i}` as the number of the level."""
    for i in range(depth):
        innermost = level.format(x=innermost, i=i)
    return innermost


def chain(part: str, between: str, length: int) -> str:
    return between.join(part.format(i=i) for i in range(length))


# Each level of these is true, false or NULL.
CONDITIONS = {
    "case in when": ("CASE WHEN {x} THEN z > {i} ELSE k > {i} END", "k > 5"),
    "case in then": ("CASE WHEN n > {i} THEN {x} ELSE z > {i} END", "k > 5"),
    "case in subject": ("CASE {x} WHEN z > {i} THEN b WHEN k > {i} THEN NOT b END", "k > 5"),
    "case of one column": ("CASE WHEN {x} THEN abs(k) > {i} ELSE k < {i} END", "k > 5"),
    "case of a subquery": ("CASE WHEN k > (SELECT {i}) THEN {x} ELSE b END", "z > 5"),
    "is null": ("(({x}) IS NULL OR z > {i})", "k > z"),
    "is distinct": ("(({x}) IS DISTINCT FROM (z > {i}))", "k > z"),
    "equal booleans": ("(({x}) = (z > {i}))", "k > z"),
    "and in or with doubt": ("(n > {i} AND (n < k + {i} OR {x}))", "n > z"),
    "is not true with doubt": ("((n > z + {i} AND {x}) IS NOT TRUE)", "n > z"),
    "through an integer": ("(({x})::int + z > {i})", "k > z"),
}
# Each level of these is a number.
NUMBERS = {
    "case in when": ("CASE WHEN {x} > {i} THEN z ELSE k END", "k"),
    "case in then": ("CASE WHEN z > {i} THEN {x} + 1 ELSE n END", "n"),
    "case in subject": ("CASE {x} WHEN {i} THEN z WHEN 1 THEN k ELSE z + k END", "k"),
    "coalesce": ("coalesce({x} + z, k)", "z"),
    "sum": ("({x} + z)", "k"),
    "product that may overflow": ("({x} * k % 1000003)", "k::bigint"),
    "quotient": ("(k / ({x} + 1) + z)", "z"),
    "floats": ("({x} * 0.5::float8 + f)", "f"),
    "look-ups": ("abs({x} - {i})", "z"),
    "look-ups of strings": ("length(s || {x})", "1"),
}
DEPTHS = [3, 7, 40, 190]


@pytest.mark.parametrize("name", CONDITIONS)
def test_nested_conditions(capped: Session, name: str) -> None:
    for depth in DEPTHS:
        condition = nest(*CONDITIONS[name], depth)
        check = check_device if depth == DEPTHS[0] else check_answer
        check(capped, f"SELECT count(*), sum(k) FROM t WHERE k <> 3 AND {condition}")
        check_answer(capped, f"SELECT count(*) FILTER (WHERE {condition}), count({condition}) FROM t")


@pytest.mark.parametrize("name", NUMBERS)
def test_nested_numbers(capped: Session, name: str) -> None:
    for depth in DEPTHS:
        number = nest(*NUMBERS[name], depth)
        check = check_device if depth == DEPTHS[0] else check_answer
        check(capped, f"SELECT count(*) FROM t WHERE k <> 3 AND {number} > z")
        check_answer(capped, f"SELECT {number}, max({number}) FROM t GROUP BY 1")


LONG = {
    "or": chain("(k = {i} AND z <> {i})", " OR ", 3000),
    "and": chain("k + z <> {i} * 7", " AND ", 3000),
    "and of subqueries": chain("k <> (SELECT {i} * 3)", " AND ", 100),
    "in": "k IN (" + chain("{i}0", ", ", 20_000) + ")",
    "in of strings": "s NOT IN (" + chain("'s{i}0'", ", ", 20_000) + ")",
    "in of a look-up": "abs(k) IN (" + chain("{i}0", ", ", 20_000) + ")",
    "branches": "CASE " + chain("WHEN z = {i} THEN k > {i} * 2", " ", 240) + " END",
    "branches of numbers": "CASE z " + chain("WHEN {i} THEN k", " ", 300) + " END > 100",
    "deeper than the device goes": nest("({x} + z)", "k", 1000) + " > 500",
    "many deep look-ups": chain(nest("abs({x})", "z", 450) + " = {i}", " OR ", 40),
    "copies of a deep look-up": nest("(({x}) IS NULL OR b)", nest("abs({x})", "z", 450) + " > 5", 7),
    "look-up of long strings": nest(
        "abs({x})", "z + length(" + chain(f"z::text || '{'x' * 1000}'", " || ", 50) + ")", 250
    )
    + " > 50100",
}


@pytest.mark.parametrize("name", LONG)
def test_long_conditions(capped: Session, name: str) -> None:
    check_answer(capped, f"SELECT count(*), sum(k) FROM t WHERE {LONG[name]}")


def test_a_long_constant_in_a_look_up(capped: Session) -> None:
    check_aggregate(capped, "SELECT count(*) FROM t WHERE length(s || repeat('x', 100000)) > 100003")


@pytest.mark.parametrize(
    "condition",
    [
        # Written out as text, this constant alone would not fit in the memory.
        "length(s || repeat('x', 80000000)) > 5",
        "s ILIKE ANY (ARRAY(SELECT '%' || g || 'x%' FROM generate_series(1, 1000000) g))",
    ],
)
def test_the_timeout_is_honoured(capped: Session, condition: str) -> None:
    started = time.monotonic()
    report = capped.error(f"SET LOCAL statement_timeout = 1000; SELECT count(*) FROM t WHERE {condition}")
    assert report.sqlstate == "57014"
    assert time.monotonic() - started < SECONDS / 2
