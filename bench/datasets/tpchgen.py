"""TPC-H's tables from tpchgen-cli, which is started as seldom as possible: it first spends a second on a text pool."""

import functools
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from bench.errors import BenchError
from bench.programs import find_program

_OTHERS = "orders,partsupp,part,customer,supplier,nation,region"
_LOCKS = {"lineitem": threading.Lock(), _OTHERS: threading.Lock()}


@contextmanager
def csv(table: str, scale: float, part: int, parts: int) -> Iterator[IO[bytes]]:
    """One share of the rows, with a header line."""
    with _generate(
        table, scale, "csv", "--stdout", "--num-threads=1", f"--parts={parts}", f"--part={part + 1}"
    ) as rows:
        yield rows


def parquet(table: str, scale: float) -> str:
    """Returns an item of FROM for DuckDB, whose file lasts until this process ends."""
    tables = table if table in _LOCKS else _OTHERS
    with _LOCKS[tables]:
        folder = _parquet_folder(tables, scale).name.replace("'", "''")
    return f"read_parquet('{folder}/{table}.parquet')"


def share_of_orders(key: str, scale: float, part: int, parts: int) -> str:
    """A condition on an order's key. The files are in that order, so DuckDB reads only this share of them."""
    width = int(6_000_000 * scale) // parts + 1
    return f"{key} >= {width * part} AND {key} < {width * (part + 1)}"


@functools.cache
def _parquet_folder(tables: str, scale: float) -> tempfile.TemporaryDirectory[str]:
    folder = tempfile.TemporaryDirectory(prefix="opencl_bench.")
    with _generate(tables, scale, "parquet", f"--output-dir={folder.name}") as output:
        output.read()
    return folder


@contextmanager
def _generate(tables: str, scale: float, *arguments: str) -> Iterator[IO[bytes]]:
    command = [find_program("tpchgen-cli"), *arguments, "--quiet", "-T", tables, "-s", str(scale)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        yield process.stdout
    if process.returncode != 0:
        raise BenchError(f"tpchgen-cli exited with status {process.returncode}")
