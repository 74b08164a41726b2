"""Limits on the address space of a running server process."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.cluster import server_account
from tests.support.processes import status


def _set_soft_limit(pid: int, limit: int | str) -> None:
    # In a container even root may lack the right to limit another user's process.
    subprocess.run(["prlimit", f"--pid={pid}", f"--as={limit}:"], check=True, **server_account())


@contextmanager
def room_to_grow(pid: int, kilobytes: int) -> Iterator[None]:
    """Within the block, the process can map only so much more than it has now. A child would inherit the limit."""
    ask = ["prlimit", f"--pid={pid}", "--as", "--output=SOFT", "--noheadings"]
    before = subprocess.check_output(ask, text=True, **server_account()).strip()
    _set_soft_limit(pid, (int(status(pid)["VmSize"].split()[0]) + kilobytes) * 1024)
    try:
        yield
    finally:
        if "VmSize" in status(pid):
            _set_soft_limit(pid, before)
