"""The benchmark's dashboard suite: its data, and what its queries need in order to be compared."""

from collections.abc import Iterator
from contextlib import closing
from random import Random

import pytest

from bench.cases import dashboard
from bench.cases.dashboard.analyst_queries import DUCKDB_FUNCTION
from bench.datasets.events import Events
from bench.engines import DuckDB
from bench.suite.definition import DUCKDB, POSTGRES
from bench.values import same_rows

SCALE = 0.02


@pytest.fixture(scope="module")
def peer() -> Iterator[DuckDB]:
    with closing(DuckDB(cores=1)) as duckdb, duckdb.settings({"TimeZone": "UTC"}):
        for need in dashboard.NEEDS:
            duckdb.load(need.dataset(SCALE), parts=3)
        duckdb.execute(DUCKDB_FUNCTION)
        yield duckdb


def test_the_events_are_the_same_in_any_number_of_shares(peer: DuckDB) -> None:
    assert peer.execute(f"FROM app_events EXCEPT ({Events(SCALE).query(0, 1)})") == []
    assert peer.execute("SELECT count(*), count(DISTINCT referrer) FROM app_events") == [(40_000, 150)]


def test_only_the_last_partition_is_empty(peer: DuckDB) -> None:
    counts = [
        peer.execute(f"SELECT 1 FROM app_events WHERE received_at >= '{lower}' AND received_at < '{upper}' LIMIT 1")
        for lower, upper in Events.partitions.values()
    ]
    assert list(map(len, counts)) == [1, 1, 1, 1, 1, 1, 0]


def test_every_query_has_its_own_name_and_finds_rows(peer: DuckDB) -> None:
    queries = dashboard.queries()
    assert len({query.name for query in queries}) == len(queries)
    assert [query.name for query in queries if not peer.execute(query.spell(query.write(Random(1)), DUCKDB))] == []


def test_every_spelling_applies_and_only_to_duckdb() -> None:
    for query in dashboard.queries():
        sql = query.write(Random(1))
        assert all(piece in sql for piece in query.in_duckdb), query.name
        assert query.spell(sql, POSTGRES) == sql


@pytest.mark.parametrize(("array", "is_same"), [([1.0, 2 + 1e-12], True), ([1.0, 2.001], False), ([1.0], False)])
def test_floats_in_an_array_have_the_tolerance_of_floats(array: list[float], is_same: bool) -> None:
    assert same_rows([(array,)], [([1.0, 2.0],)], 1e-9) is is_same
