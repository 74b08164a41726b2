"""WHERE CURRENT OF finds the row that a cursor over the device's scan stands on, or says that there is none."""

import pytest

from tests.support.oracle import PLAIN, on_device
from tests.support.session import Report, Session


@pytest.fixture(autouse=True)
def tables(db: Session) -> None:
    db.run_each(
        """CREATE TABLE p (k int, a int) PARTITION BY RANGE (k);
        CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (1000);
        CREATE TABLE p2 PARTITION OF p FOR VALUES FROM (1000) TO (2000);
        CREATE TABLE p3 PARTITION OF p DEFAULT;
        INSERT INTO p SELECT g, g % 500 FROM generate_series(0, 2999) g;
        CREATE INDEX ON p USING opencl (a)""",
        "VACUUM ANALYZE p",
    )


def delete_after(db: Session, query: str, fetches: int, table: str = "p") -> list[tuple[int]] | Report:
    """Fetches some rows and deletes WHERE CURRENT OF. Returns the deleted keys, or the error."""
    db.run(f"BEGIN; DECLARE c CURSOR FOR {query}")
    fetched = [db.rows("FETCH c") for _ in range(fetches)]
    delete = f"DELETE FROM {table} WHERE CURRENT OF c RETURNING k"
    outcome = db.rows(delete) if fetched and fetched[-1] else db.error(delete)
    db.rollback()
    return outcome


@pytest.mark.parametrize(("fetches", "key"), [(1, 7), (2, 507), (3, 1007), (6, 2507)])
def test_each_partition_in_turn(db: Session, fetches: int, key: int) -> None:
    with on_device(db):
        assert delete_after(db, "SELECT * FROM p WHERE a = 7", fetches) == [(key,)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT a + 1 FROM p WHERE a = 7",
        # The last row that each partition reads is one that PostgreSQL rejects.
        "SELECT k FROM p WHERE a = 7 AND k % 1000 < 500",
        # So are the rows that are read in search of one that reaches the subquery.
        "SELECT k FROM p WHERE k % 1000 < 500 AND a + 0 + 0 = (SELECT 7)",
        "SELECT k FROM p WHERE a = 7 OFFSET 1",
    ],
)
def test_every_position(db: Session, query: str) -> None:
    for fetches in range(8):
        for table in ("p", "p2"):
            with db.settings(PLAIN):
                wanted = delete_after(db, query, fetches, table)
            launches = db.launches()
            assert delete_after(db, query, fetches, table) == wanted
            assert db.launches() > launches or fetches == 0


def test_an_update_of_each_row(db: Session) -> None:
    with on_device(db):
        db.run("""DO $$
            DECLARE c CURSOR FOR SELECT k FROM p WHERE a = 7;
            BEGIN FOR own IN c LOOP UPDATE p SET a = -1 WHERE CURRENT OF c; END LOOP; END$$""")
    assert db.rows("SELECT k FROM p WHERE a = -1 ORDER BY k") == [(k,) for k in range(7, 3000, 500)]
