"""A PgBouncer in transaction mode, on a socket in its cluster's private folder."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from psycopg.conninfo import make_conninfo

from tests.support.cluster import PORT, Cluster, server_account
from tests.support.processes import wait_until

POOL_PORT = 6432
CONFIGURATION = """
[databases]
postgres = host={folder} port={port} user=postgres connect_query='SET enable_seqscan = off'

[pgbouncer]
listen_addr =
listen_port = {pool_port}
unix_socket_dir = {folder}
auth_type = any
pool_mode = transaction
default_pool_size = {size}
"""


@contextmanager
def pool(cluster: Cluster, size: int) -> Iterator[str]:
    """Yields the connection string of a pool of so many backends."""
    program = shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    assert program, "these tests need PgBouncer"
    file, log = cluster.folder / "pgbouncer.ini", cluster.folder / "pgbouncer.log"
    file.write_text(CONFIGURATION.format(folder=cluster.folder, port=PORT, pool_port=POOL_PORT, size=size))
    file.chmod(0o644)
    socket = cluster.folder / f".s.PGSQL.{POOL_PORT}"
    with (
        log.open("wb") as output,
        subprocess.Popen([program, file], stderr=output, cwd=cluster.folder, **server_account()) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or "process up" in log.read_text(), "PgBouncer to start")
            assert socket.exists(), log.read_text()
            yield make_conninfo(cluster.conninfo(), port=POOL_PORT)
        finally:
            process.kill()
