"""cl_approx_count and cl_approx_count_between: bounds that hold under the caller's snapshot."""

import pytest

from tests.support import effort, ledger
from tests.support.background import repeating
from tests.support.cluster import Cluster
from tests.support.oracle import expected, on_device
from tests.support.readings import READINGS, create_readings, insert_readings
from tests.support.session import Session

# A call's arguments after the table, by the condition that they mean.
CALLS = {
    "price < 2500.55": ("", "'price', '<', 2500.55"),
    "wide >= -4000000000000000000": ("", "'wide', '>=', -4000000000000000000"),
    "sensor = 'sensor 42'": ("", "'sensor', '=', 'sensor 42'"),
    "id <> 777": ("", "'id', '<>', 777"),
    "level BETWEEN -100 AND 9000.5": ("_between", "'level', -100, 9000.5"),
    "taken > '2024-03-01' AND taken < '2024-04-01'": ("_between", "'taken', '2024-03-01', '2024-04-01', '()'"),
}
WRITES = f"""
    {insert_readings(READINGS + 1, READINGS + 900)};
    UPDATE readings SET price = 1, level = 1 WHERE id % 11 = 0 AND id < 5000;
    UPDATE readings SET spare = 1 WHERE id % 13 = 0 AND id > 15000;
    DELETE FROM readings WHERE id BETWEEN 8000 AND 11000"""


def check_bounds(session: Session, table: str = "readings") -> list[int]:
    """Returns how far apart each call's bounds are."""
    gaps = []
    for condition, (suffix, arguments) in CALLS.items():
        [(least, most)] = session.rows(
            f"SELECT at_least, at_most FROM cl_approx_count{suffix}(NULL::{table}, {arguments})"
        )
        [(count,)] = expected(session, f"SELECT count(*) FROM {table} WHERE {condition}").rows
        assert 0 <= least <= int(count) <= most, condition
        gaps.append(most - least)
    return gaps


def test_the_bounds_close_in_as_bits_are_added(db: Session) -> None:
    create_readings(db)
    gaps = []
    for bits in (1, 4, 8, 64):
        db.run(f"ALTER INDEX readings_cl SET (device_bits = {bits})")
        with on_device(db):
            gaps.append(sum(check_bounds(db)))
    assert gaps[0] > gaps[1] > gaps[2] > gaps[3] == 0


@pytest.mark.parametrize("bits", [5, 64])
def test_the_bounds_hold_for_each_snapshot(db: Session, other: Session, bits: int) -> None:
    create_readings(db, bits)
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    for step in (
        "BEGIN",
        WRITES,
        "ROLLBACK",
        WRITES,
        "VACUUM (TRUNCATE OFF) readings",
        "SELECT cl_compact('readings_cl')",
    ):
        other.run(step)
        for session in (db, other):
            with on_device(session):
                check_bounds(session)


@pytest.mark.parametrize("cleanup", ["AUTO", "ON"])
def test_the_bounds_meet_again_after_vacuum(db: Session, cleanup: str) -> None:
    create_readings(db)
    db.run_each(WRITES, f"VACUUM (INDEX_CLEANUP {cleanup}) readings")
    with on_device(db):
        assert not any(check_bounds(db))


def test_the_bounds_hold_beside_writers_and_vacuum(server: Cluster, db: Session) -> None:
    ledger.create_ledger(db)
    db.run("ALTER INDEX ledger_cl SET (device_bits = 2)")
    with repeating(server, ledger.writer(0, 1, effort.SEED), ledger.vacuum, ledger.compact) as rounds, on_device(db):
        while min(rounds) < 10:
            [(least, most)] = db.rows("SELECT * FROM cl_approx_count(NULL::ledger, 'branch', '<>', 5)")
            assert least <= ledger.ACCOUNTS <= most


def test_partitions_with_and_without_an_index(db: Session) -> None:
    create_readings(db, 6)
    db.run_each(
        f"""CREATE TABLE parted (LIKE readings) PARTITION BY RANGE (id);
            ALTER TABLE parted ATTACH PARTITION readings FOR VALUES FROM (1) TO ({READINGS + 1});
            CREATE TABLE unindexed PARTITION OF parted DEFAULT""",
        insert_readings(READINGS + 1, READINGS + 3000, "parted"),
        "VACUUM parted",
    )
    with on_device(db):
        assert any(check_bounds(db, "parted"))
    assert not any(check_bounds(db, "unindexed"))


def test_a_null_operand_matches_nothing(db: Session) -> None:
    create_readings(db, 4)
    assert db.rows("SELECT * FROM cl_approx_count(NULL::readings, 'price', '<', NULL::numeric)") == [(0, 0)]


@pytest.mark.parametrize(
    ("call", "sqlstate"),
    [
        ("cl_approx_count(NULL::trips, 'missing', '<', 1)", "42703"),
        ("cl_approx_count(NULL::trips, 'fare', '~', 1)", "22023"),
        ("cl_approx_count_between(NULL::trips, 'fare', 1, 2, '][')", "22023"),
    ],
)
def test_bad_arguments(db: Session, call: str, sqlstate: str) -> None:
    assert db.error(f"SELECT * FROM {call}").sqlstate == sqlstate


def test_the_caller_needs_the_column_and_every_row(db: Session) -> None:
    def as_alice(column: str) -> str:
        return f"SET LOCAL ROLE alice; SELECT * FROM cl_approx_count(NULL::readings, '{column}', '<', 100)"

    create_readings(db, 6)
    assert db.error(as_alice("price")).sqlstate == "42501"
    db.run("GRANT SELECT (price) ON readings TO alice")
    with on_device(db):
        db.run(as_alice("price"))
    assert db.error(as_alice("level")).sqlstate == "42501"
    db.run("ALTER TABLE readings ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON readings USING (id < 10)")
    assert db.error(as_alice("price")).sqlstate == "42501"
