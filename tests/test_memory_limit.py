"""Within opencl.memory_limit a context evicts, drops low bits and streams, and every answer stays exact."""

from collections.abc import Iterator

import pytest

from tests.support.cluster import Cluster
from tests.support.hashes import create_hashes
from tests.support.oracle import check_aggregate, check_device, check_scan, on_device
from tests.support.plans import SCAN
from tests.support.processes import private_kilobytes
from tests.support.session import Session

MEGABYTE = 2**20
# Four columns of 64 bits: 21 MB, or 2.6 MB at 8 bits, in many segments.
ROWS = 650_000
COUNT = "SELECT count(*) FROM large.hashes WHERE a > 5 AND b < 1e18::bigint AND c > -7 AND d < 99"
ROWS_OF = "SELECT a, d FROM large.hashes WHERE a > 9e18::bigint AND b < 5 AND c > -7 AND d < 99"
SUMS = "SELECT count(*), sum(a), min(b), max(c) FROM large.hashes WHERE d > 5"


@pytest.fixture(scope="module", autouse=True)
def large(shared_server: Cluster) -> Iterator[None]:
    with shared_server.connect() as session:
        session.run("CREATE SCHEMA large; SET maintenance_work_mem = '4MB'")
        create_hashes(session, "large.hashes", ROWS, "abcd")
        yield
        session.run("DROP SCHEMA large CASCADE")


def check_within(session: Session, megabytes: int) -> None:
    context = session.context()
    assert context["bytes_resident"] <= context["bytes_allocated"] <= context["memory_limit"] == megabytes * MEGABYTE


def uploads(session: Session, table: str) -> int:
    before = session.context().get("bytes_uploaded", 0)
    check_device(session, f"SELECT max(a) FROM {table} WHERE a < 5")
    return session.context()["bytes_uploaded"] - before


def test_the_default_comes_from_the_device(db: Session) -> None:
    assert "Bits Resident" not in check_aggregate(db, COUNT).one(SCAN)
    memory = db.value("SELECT global_memory FROM cl_device_info() JOIN cl_context() USING (platform, device)")
    assert memory / 16 < db.context()["memory_limit"] < memory


def test_counts_and_scans_drop_low_bits_before_they_stream(fresh: Session) -> None:
    fresh.set("opencl.memory_limit", "10MB")
    for plan in (check_aggregate(fresh, COUNT), check_scan(fresh, ROWS_OF)):
        scan = plan.one(SCAN)
        assert 8 <= scan["Bits Resident"] < 32
        assert scan["Bytes Uploaded"] == 0
        assert scan["Bytes Streamed"] < MEGABYTE / 10, "only the rows that are refined"
    check_within(fresh, 10)


@pytest.mark.parametrize("megabytes", [1, 2])
def test_a_table_ten_times_the_limit(fresh: Session, megabytes: int) -> None:
    fresh.set("opencl.memory_limit", f"{megabytes}MB")
    assert fresh.value("SELECT sum(bytes) FROM cl_index_info('large.hashes_cl')") > 9.9 * megabytes * MEGABYTE
    for check, sql in ((check_aggregate, COUNT), (check_scan, ROWS_OF), (check_aggregate, SUMS)):
        assert check(fresh, sql).one(SCAN)["Bytes Streamed"] > 0, sql
        check_within(fresh, megabytes)


def test_what_fits_stays_resident_while_the_rest_is_streamed(fresh: Session) -> None:
    streamed = []
    for megabytes in (4, 10, 16):
        fresh.set("opencl.memory_limit", f"{megabytes}MB")
        scan = check_aggregate(fresh, SUMS).one(SCAN)
        assert scan["Bytes Uploaded"] == 0
        streamed.append(scan["Bytes Streamed"])
        check_within(fresh, megabytes)
    assert streamed[0] > streamed[1] > streamed[2] > 0


def test_streaming_keeps_no_copy_in_the_backend_or_the_worker(fresh: Session) -> None:
    fresh.set("opencl.memory_limit", "2MB")
    create_hashes(fresh, "small", 1000, "abcd")
    for sql in (COUNT, SUMS):
        check_device(fresh, sql.replace("large.hashes", "small"))
    processes = (fresh.pid, fresh.context()["worker_pid"])
    before = [private_kilobytes(pid) for pid in processes]
    for sql in (COUNT, SUMS) * 5:
        with on_device(fresh):
            fresh.run(sql)
    for pid, kilobytes in zip(processes, before, strict=True):
        assert private_kilobytes(pid) - kilobytes < 10 * 1024, "half of the table"


def test_a_changed_table_is_streamed_exactly(fresh: Session) -> None:
    fresh.set("opencl.memory_limit", "1MB")
    create_hashes(fresh, "t", 150_000, "abcd")
    for step in ("DELETE FROM t WHERE a % 50 = 0; UPDATE t SET d = -d WHERE b % 90 = 0", "VACUUM t"):
        fresh.run(step)
        assert check_aggregate(fresh, SUMS.replace("large.hashes", "t")).one(SCAN)["Bytes Streamed"] > 0
        check_aggregate(fresh, COUNT.replace("large.hashes", "t"))
        check_within(fresh, 1)


def test_a_lower_limit_applies_to_a_live_context(fresh: Session) -> None:
    check_device(fresh, SUMS)
    assert fresh.context()["bytes_resident"] > 16 * MEGABYTE
    fresh.set("opencl.memory_limit", "3MB")
    check_aggregate(fresh, SUMS)
    check_within(fresh, 3)


def test_the_least_recently_used_column_is_evicted(fresh: Session) -> None:
    """Two of the three tables fit."""
    fresh.set("opencl.memory_limit", "4MB")
    for name in ("kept", "idle", "late"):
        create_hashes(fresh, name, 180_000)
    assert uploads(fresh, "kept") and uploads(fresh, "idle")
    assert not uploads(fresh, "kept")
    assert uploads(fresh, "late")
    assert not uploads(fresh, "kept")
    assert uploads(fresh, "idle")
    check_within(fresh, 4)


@pytest.mark.parametrize(
    "change", ["DROP INDEX t_cl", "DROP TABLE t", "REINDEX INDEX t_cl", "TRUNCATE t", "VACUUM FULL t"]
)
@pytest.mark.parametrize("by", ["itself", "another session"])
def test_columns_of_a_dropped_or_rebuilt_index_are_released(
    fresh: Session, other: Session, change: str, by: str
) -> None:
    create_hashes(fresh, "t", 30_000)
    create_hashes(fresh, "stays", 1000)
    uploads(fresh, "stays")
    before = fresh.context()["bytes_resident"]
    uploads(fresh, "t")
    assert fresh.context()["bytes_resident"] > before
    (fresh if by == "itself" else other).run(change)
    assert not uploads(fresh, "stays")
    assert fresh.context()["bytes_resident"] == before


def test_prewarm_keeps_to_the_limit(fresh: Session) -> None:
    fresh.set("opencl.memory_limit", "4MB")
    assert 0 < fresh.value("SELECT cl_prewarm('large.hashes_cl')") <= 4 * MEGABYTE
    check_within(fresh, 4)


def test_an_array_larger_than_the_limit(fresh: Session) -> None:
    fresh.set("opencl.memory_limit", "1MB")
    values = "SELECT hashint8extended(g, 1) AS a FROM generate_series(1, 300000) g"
    call = f"SELECT cl_filter(ARRAY({values}), '>', 9e18::bigint)"
    check_device(fresh, call, f"SELECT ARRAY(SELECT a FROM ({values}) v WHERE a > 9e18::bigint)")
    check_within(fresh, 1)
