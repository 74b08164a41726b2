"""Limits on the address space of a running server process."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.cluster import server_account
from tests.support.processes import status
from tests.support.session import Session


def _set_soft_limit(pid: int, limit: int | str) -> None:
    # In a container even root may lack the right to limit another user's process.
    subprocess.run(["prlimit", f"--pid={pid}", f"--as={limit}:"], check=True, **server_account())


@contextmanager
def room_to_grow(pid: int, kilobytes: int) -> Iterator[None]:
    """Within the block, the process can map only so many more kilobytes. A child would inherit the limit."""
    ask = ["prlimit", f"--pid={pid}", "--as", "--output=SOFT", "--noheadings"]
    before = subprocess.check_output(ask, text=True, **server_account()).strip()
    _set_soft_limit(pid, (int(status(pid)["VmSize"].split()[0]) + kilobytes) * 1024)
    try:
        yield
    finally:
        if "VmSize" in status(pid):
            _set_soft_limit(pid, before)


# This query's look-up tables are larger than anything that a worker's allocator can have in reserve.
LARGE_LISTS = "SELECT count(*) FROM wide WHERE " + " OR ".join(f"a = ANY (sparse({n}))" for n in range(24))
# This join's inputs need a buffer that is as large.
LARGE_JOIN = "SELECT count(*) FROM wide x JOIN wide y USING (b) WHERE x.a < 1e8::int AND x.a + y.a > 5"


def create_wide(session: Session) -> None:
    session.run_each(
        """CREATE TABLE wide AS SELECT g::bigint * g AS a, g % 1000 AS b FROM generate_series(1, 150000) g;
        CREATE INDEX ON wide USING opencl (a, b);
        CREATE FUNCTION sparse(n int) RETURNS bigint[] IMMUTABLE LANGUAGE sql
            RETURN ARRAY(SELECT g::bigint * 200000 + n FROM generate_series(1, 99000) g);
        SET opencl.memory_limit = '4GB'; SET work_mem = '256MB'; SET cpu_tuple_cost = 10""",
        "VACUUM ANALYZE wide",
    )
