"""Looking at, and waiting for, the processes of a server under test."""

import time
from collections.abc import Callable
from pathlib import Path


def wait_until(condition: Callable[[], object], what: str, seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.01)


def status(pid: int) -> dict[str, str]:
    """The fields of /proc/PID/status; none once the process is gone."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return {}
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def is_running(pid: int) -> bool:
    """A zombie has exited, though in a container PID 1 may never reap it.

    It counts while a thread holds its sockets.
    """
    fields = status(pid)
    return fields.get("State", "Z")[0] not in "ZX" or int(fields.get("Threads", 0)) > 1


def wait_for_exit(pid: int) -> None:
    wait_until(lambda: not is_running(pid), f"process {pid} to exit")


def children(parent: int) -> list[int]:
    """The process's children, unreaped ones included."""
    pids = (int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit())
    return [pid for pid in pids if status(pid).get("PPid") == str(parent)]


def private_kilobytes(pid: int) -> int:
    return int(status(pid)["RssAnon"].split()[0])
