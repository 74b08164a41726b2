"""A thin client over psycopg's libpq wrapper, so that a timing holds no conversion of values."""

import select
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, NamedTuple

from psycopg import OperationalError
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus, PGconn
from psycopg.pq.abc import PGresult

from bench.errors import BenchError, CancelledError

TextRow = tuple[str | None, ...]

_COPY_CHUNK_BYTES = 1 << 17
_QUERY_CANCELED = b"57014"


class Column(NamedTuple):
    name: str
    type_oid: int


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


class Connection:
    """A connection to the server that the PG* variables name. It keeps notices, and prints warnings."""

    def __init__(self) -> None:
        self.notices: list[str] = []
        self._pq = PGconn.connect(b"client_encoding=UTF8 fallback_application_name=opencl_bench")
        if not self.is_alive:
            error = BenchError(self._pq.get_error_message())
            self.close()
            raise error
        self._pq.notice_handler = self._take_notice

    @property
    def is_alive(self) -> bool:
        return self._pq.status == ConnStatus.OK

    def close(self) -> None:
        self._pq.finish()

    def timed(self, sql: str) -> tuple[float, list[TextRow]]:
        """The seconds until the whole result had arrived, and its rows."""
        seconds, result = self._run(sql)
        return seconds, _read_rows(result)

    def timed_with_columns(self, sql: str) -> tuple[float, list[TextRow], list[Column]]:
        seconds, result = self._run(sql)
        return seconds, _read_rows(result), _read_columns(result)

    def execute(self, sql: str) -> list[TextRow]:
        return self.timed(sql)[1]

    def value(self, sql: str) -> str | None:
        """The first column of the first row, if there is one."""
        rows = self.execute(sql)
        return rows[0][0] if rows else None

    def integer(self, sql: str) -> int:
        """The first column of the first row as a number, or 0 if there is none."""
        return int(self.value(sql) or 0)

    def describe(self, sql: str) -> list[Column]:
        """The columns of a query, which is not run."""
        with _as_bench_error():
            _expect(self._pq.prepare(b"", sql.encode()), ExecStatus.COMMAND_OK)
            return _read_columns(_expect(self._pq.describe_prepared(b""), ExecStatus.COMMAND_OK))

    @contextmanager
    def settings(self, settings: Mapping[str, str]) -> Iterator[None]:
        """Changes settings of the session for the length of a block. A setting that was undefined is left empty."""
        before = {name: self.value(f"SELECT current_setting({literal(name)}, true)") or "" for name in settings}
        self._configure(settings)
        try:
            yield
        finally:
            if self.is_alive:
                self._configure(before)

    def copy_csv(self, table: str, source: IO[bytes]) -> int:
        """Copies CSV with a header line into a table, and returns the number of rows."""
        with _as_bench_error():
            _expect(self._pq.exec_(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)".encode()), ExecStatus.COPY_IN)
            # psycopg holds Python's global lock while it sends, so a send that blocked would stop the other loads.
            self._pq.nonblocking = 1
            while chunk := source.read(_COPY_CHUNK_BYTES):
                self._pq.put_copy_data(chunk)
                self._flush()
            self._pq.put_copy_end()
            self._flush()
            self._pq.nonblocking = 0
            return self._finish_copy()

    def export_csv(self, query: str, target: IO[bytes]) -> int:
        """Writes a query's rows as CSV without a header line, and returns their number."""
        with _as_bench_error():
            _expect(self._pq.exec_(f"COPY ({query}) TO STDOUT (FORMAT csv)".encode()), ExecStatus.COPY_OUT)
            while (row := self._pq.get_copy_data(0))[0] > 0:
                target.write(row[1])
            return self._finish_copy()

    def _run(self, sql: str) -> tuple[float, PGresult]:
        execute, text = self._pq.exec_, sql.encode()
        with _as_bench_error():
            started = time.perf_counter()
            result = execute(text)
            seconds = time.perf_counter() - started
        return seconds, _expect(result, ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK)

    def _configure(self, settings: Mapping[str, str]) -> None:
        for name, value in settings.items():
            self.execute(f"SELECT set_config({literal(name)}, {literal(value)}, false)")

    def _flush(self) -> None:
        while self._pq.flush():
            self._wait(select.POLLIN | select.POLLOUT)

    def _finish_copy(self) -> int:
        while self._pq.is_busy():
            self._wait(select.POLLIN)
        [result] = iter(self._pq.get_result, None)
        return _expect(result, ExecStatus.COMMAND_OK).command_tuples or 0

    def _wait(self, events: int) -> None:
        poll = select.poll()
        poll.register(self._pq.socket, events)
        if any(ready != select.POLLOUT for _, ready in poll.poll()):
            self._pq.consume_input()

    def _take_notice(self, notice: PGresult) -> None:
        if notice.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) == b"NOTICE":
            self.notices.append((notice.error_field(DiagnosticField.MESSAGE_PRIMARY) or b"").decode(errors="replace"))
        else:
            print(notice.error_message.decode(errors="replace"), end="", file=sys.stderr)


@contextmanager
def _as_bench_error() -> Iterator[None]:
    try:
        yield
    except OperationalError as error:
        raise BenchError(str(error)) from error


def _expect(result: PGresult, *statuses: ExecStatus) -> PGresult:
    if result.status not in statuses:
        message = result.error_message.decode(errors="replace").strip()
        cancelled = result.error_field(DiagnosticField.SQLSTATE) == _QUERY_CANCELED
        raise CancelledError(message) if cancelled else BenchError(message)
    return result


def _read_columns(result: PGresult) -> list[Column]:
    return [Column((result.fname(index) or b"").decode(), result.ftype(index)) for index in range(result.nfields)]


def _read_rows(result: PGresult) -> list[TextRow]:
    cell, columns = result.get_value, range(result.nfields)
    return [
        tuple(None if (value := cell(row, column)) is None else value.decode() for column in columns)
        for row in range(result.ntuples)
    ]
