"""A damaged index raises an error or still answers rightly, and REINDEX mends it."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import psycopg
import pytest

from tests.support.cluster import Cluster, NewCluster
from tests.support.index_file import CHECKSUM, LOWER, NEXT, OWNER, PAGE, PAYLOAD, VERSION, IndexFile
from tests.support.oracle import assert_same, check_aggregate, expected
from tests.support.session import Answer, Report, Session
from tests.support.tables import ITEM_SCAN, ITEM_TOTALS, check_index, check_items, create_items, insert_items

Damage = Callable[[IndexFile, int], None]

CALL = "SELECT * FROM cl_select(NULL::items, 'k', '<', 7)"
READS = {ITEM_SCAN: ITEM_SCAN, ITEM_TOTALS: ITEM_TOTALS, CALL: "SELECT * FROM items WHERE k < 7"}
INSPECTIONS = ["SELECT cl_prewarm('items_cl')", "SELECT * FROM cl_index_info('items_cl')"]
WRITES = [
    insert_items(9001, 9500),
    "DELETE FROM items WHERE id % 50 = 1",
    "VACUUM (INDEX_CLEANUP ON) items",
    "SELECT cl_compact('items_cl')",
]
CHECK = "SELECT cl_index_check('items_cl')"


def flip_payload(file: IndexFile, block: int) -> None:
    file.pages[block][(PAYLOAD + file.used(block)) // 2] ^= 0x10


def flip_checksum(file: IndexFile, block: int) -> None:
    file.pages[block][CHECKSUM] ^= 1


def flip_stamp(file: IndexFile, block: int) -> None:
    file.pages[block][OWNER] ^= 1


def flip_link(file: IndexFile, block: int) -> None:
    file.pages[block][NEXT] ^= 1


def empty(file: IndexFile, block: int) -> None:
    file.pages[block][LOWER : LOWER + 2] = PAYLOAD.to_bytes(2, "little")


def zero(file: IndexFile, block: int) -> None:
    file.pages[block] = bytearray(PAGE)


def swap(file: IndexFile, block: int) -> None:
    neighbour = (block + 1) % len(file.pages)
    file.pages[block], file.pages[neighbour] = file.pages[neighbour], file.pages[block]


def cut_off(file: IndexFile, block: int) -> None:
    del file.pages[block:]


def set_version_99(file: IndexFile, block: int) -> None:
    file.pages[block][VERSION : VERSION + 4] = (99).to_bytes(4, "little")


PLACES = {
    "meta": ("meta", 0),
    "directory": ("directory", 0),
    "segment_first": ("segment", 0),
    "segment_inner": ("segment", 2),
    "segment_last": ("segment", -1),
    "mask": ("mask", 0),
    "tail_first": ("tail", 0),
    "tail_inner": ("tail", 1),
    "tail_last": ("tail", -1),
}
CASES: list[tuple[str, Damage]] = [
    *itertools.product(PLACES, [flip_payload, flip_checksum, flip_stamp, empty, zero, swap, cut_off]),
    ("tail_first", flip_link),
    ("tail_inner", flip_link),
]


def enter(session: Session, place: str, damage: Damage) -> None:
    schema = f"{place}_{damage.__name__}"
    session.run(f"CREATE SCHEMA IF NOT EXISTS {schema}; SET search_path = {schema}, public")


@pytest.fixture(scope="module")
def damaged_server(cache: Path) -> Iterator[tuple[Cluster, Session]]:
    """A server with a table for each case, so that it is stopped only once."""
    with Cluster(cache) as cluster:
        cluster.create(checksums=False)
        paths = {}
        with cluster.connect() as session:
            for case in [*CASES, ("meta", set_version_99)]:
                enter(session, *case)
                create_items(session)
                session.run_each("DELETE FROM items WHERE id % 20 = 2", "VACUUM items", insert_items(5001, 6200))
                paths[case] = cluster.data / session.value("SELECT pg_relation_filepath('items_cl')")
        cluster.stop()
        for (place, damage), path in paths.items():
            file = IndexFile(path)
            part, position = PLACES[place]
            damage(file, file.parts()[part][position])
            file.save()
        cluster.start()
        with cluster.connect() as session:
            yield cluster, session


@pytest.fixture
def session(damaged_server: tuple[Cluster, Session]) -> Iterator[Session]:
    cluster, session = damaged_server
    yield session
    assert session.take_notices("WARNING") == []
    assert cluster.new_trouble() == []


def attempt(session: Session, sql: str) -> Answer | None:
    """The answer, or None after the one error that damage may give."""
    try:
        return session.answer(sql)
    except psycopg.Error as error:
        report = Report.of(error.diag)
    assert report.sqlstate == "XX002", f"{sql}: {report}"
    assert "items_cl" in report.message
    assert "REINDEX" in report.hint
    return None


def check_reads(session: Session) -> None:
    for sql, plain_sql in READS.items():
        if got := attempt(session, sql):
            assert_same(got, expected(session, plain_sql))


def check_reindex_mends(session: Session) -> None:
    session.run("REINDEX INDEX items_cl")
    check_items(session)
    check_index(session)


@pytest.mark.parametrize(("place", "damage"), CASES)
def test_damage_never_gives_a_wrong_answer(session: Session, place: str, damage: Damage) -> None:
    enter(session, place, damage)
    check_reads(session)
    assert attempt(session, CHECK) is None, "the check missed the damage"
    for sql in INSPECTIONS:
        attempt(session, sql)
    for sql in WRITES:
        attempt(session, sql)
        check_reads(session)
    check_reindex_mends(session)


def test_an_unknown_format_version_is_named(session: Session) -> None:
    enter(session, "meta", set_version_99)
    for sql in [*READS, *INSPECTIONS, CHECK, insert_items(1, 1), "VACUUM items"]:
        report = session.error(sql)
        assert (report.sqlstate, report.message) == ("0A000", 'index "items_cl" has unknown format version 99'), sql
        assert "REINDEX" in report.hint
    check_reindex_mends(session)


@pytest.mark.parametrize("damage", [flip_payload, flip_stamp, zero])
def test_damage_to_long_strings(new_cluster: NewCluster, damage: Damage) -> None:
    """One table has them in a packed dictionary, and the other in entries that are larger than a page."""
    cluster, paths = new_cluster(), []
    cluster.create(checksums=False)
    fill = "INSERT INTO items SELECT g, (SELECT string_agg(md5((g * n)::text), '') FROM generate_series(1, 200) n)"
    steps = (f"{fill} FROM generate_series(1, 40) g", "CREATE INDEX items_cl ON items USING opencl (id, s, reverse(s))")
    with cluster.connect() as session:
        for place, order in (("sealed", steps), ("tail", steps[::-1])):
            enter(session, place, damage)
            session.run_each("CREATE TABLE items (id int, s text)", *order, "ANALYZE items")
            paths.append(cluster.data / session.value("SELECT pg_relation_filepath('items_cl')"))
    cluster.stop()
    for file in map(IndexFile, paths):
        damage(file, file.blocks_of(b"BLOB")[5])
        file.save()
    cluster.start()
    sql = "SELECT s, count(*) FROM items WHERE s LIKE '%ab%' GROUP BY s"
    with cluster.connect() as session:
        for place in ("sealed", "tail"):
            enter(session, place, damage)
            assert attempt(session, sql) is None
            assert attempt(session, CHECK) is None
            session.run("REINDEX INDEX items_cl")
            check_aggregate(session, sql)
