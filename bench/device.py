"""What cl_context() says of a session's device, and the checks made with it."""

from dataclasses import dataclass

from bench.errors import BenchError
from bench.libpq import Connection


@dataclass(frozen=True)
class Context:
    description: str
    worker_pid: int
    kernel_launches: int
    programs_built: int
    bytes_uploaded: int

    @property
    def is_gpu(self) -> bool:
        return self.description.endswith("(GPU)")


@dataclass(frozen=True)
class Memory:
    """The bytes on the device: `resident` counts the columns, and `allocated` all buffers."""

    resident: int
    allocated: int


def read_memory(connection: Connection) -> Memory:
    return Memory(*(connection.integer(f"SELECT bytes_{kind} FROM cl_context()") for kind in ("resident", "allocated")))


def release_context(connection: Connection) -> None:
    connection.execute("SELECT cl_release_context()")


def read_context(connection: Connection) -> Context:
    rows = connection.execute(
        "SELECT device_description, worker_pid, kernel_launches, programs_built, bytes_uploaded FROM cl_context()"
    )
    if not rows:
        raise BenchError("the device was never used; on a small table, --force-device makes the planner choose it")
    description, *numbers = rows[0]
    return Context(description or "", *(int(number or 0) for number in numbers))


def check_warm_runs(before: Context, after: Context, queries: int, may_upload: bool) -> None:
    """Checks that the queries between two readings ran on the device, with its context, programs and columns reused."""
    if after.worker_pid != before.worker_pid:
        raise BenchError("a warm query created a new context")
    if (launches := after.kernel_launches - before.kernel_launches) < queries:
        raise BenchError(f"{queries} queries launched only {launches} kernels; on a small table, try --force-device")
    if built := after.programs_built - before.programs_built:
        raise BenchError(f"warm queries built {built} programs")
    if (uploaded := after.bytes_uploaded - before.bytes_uploaded) and not may_upload:
        raise BenchError(f"warm queries uploaded {uploaded} bytes")
