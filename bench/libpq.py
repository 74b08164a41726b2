"""A thin client: libpq through ctypes, so that a timing holds no conversion of values."""

import ctypes
import functools
import time
from ctypes import c_char_p, c_int, c_void_p
from typing import IO, Any

from bench.errors import BenchError, CancelledError

TextRow = tuple[str | None, ...]

_CONNECTION_OK = 0
_COMMAND_OK, _TUPLES_OK, _COPY_IN = 1, 2, 4
_COPY_CHUNK_BYTES = 1 << 20
_SQLSTATE_FIELD, _QUERY_CANCELED = ord("C"), b"57014"

_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "PQconnectdb": (c_void_p, [c_char_p]),
    "PQstatus": (c_int, [c_void_p]),
    "PQerrorMessage": (c_char_p, [c_void_p]),
    "PQfinish": (None, [c_void_p]),
    "PQexec": (c_void_p, [c_void_p, c_char_p]),
    "PQgetResult": (c_void_p, [c_void_p]),
    "PQputCopyData": (c_int, [c_void_p, c_char_p, c_int]),
    "PQputCopyEnd": (c_int, [c_void_p, c_char_p]),
    "PQresultStatus": (c_int, [c_void_p]),
    "PQresultErrorField": (c_char_p, [c_void_p, c_int]),
    "PQntuples": (c_int, [c_void_p]),
    "PQnfields": (c_int, [c_void_p]),
    "PQgetisnull": (c_int, [c_void_p, c_int, c_int]),
    "PQgetvalue": (c_char_p, [c_void_p, c_int, c_int]),
    "PQcmdTuples": (c_char_p, [c_void_p]),
    "PQclear": (None, [c_void_p]),
}


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL("libpq.so.5")
    except OSError as error:
        raise BenchError(f"cannot load libpq: {error}") from error
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


class Connection:
    """A connection to the server that the PG* variables name."""

    def __init__(self) -> None:
        self._pq = _library()
        self._handle = self._pq.PQconnectdb(b"client_encoding=UTF8 fallback_application_name=opencl_bench")
        if self._pq.PQstatus(self._handle) != _CONNECTION_OK:
            error = self._error()
            self.close()
            raise error

    def close(self) -> None:
        self._pq.PQfinish(self._handle)
        self._handle = None

    def timed(self, sql: str) -> tuple[float, list[TextRow]]:
        """The seconds until the whole result had arrived, and its rows."""
        execute, text = self._pq.PQexec, sql.encode()
        started = time.perf_counter()
        result = execute(self._handle, text)
        seconds = time.perf_counter() - started
        try:
            self._expect(result, _COMMAND_OK, _TUPLES_OK)
            return seconds, self._read_rows(result)
        finally:
            self._pq.PQclear(result)

    def execute(self, sql: str) -> list[TextRow]:
        return self.timed(sql)[1]

    def value(self, sql: str) -> str | None:
        """The first column of the first row, if there is one."""
        rows = self.execute(sql)
        return rows[0][0] if rows else None

    def integer(self, sql: str) -> int:
        """The same as a number, with 0 for none."""
        return int(self.value(sql) or 0)

    def copy_csv(self, table: str, source: IO[bytes]) -> int:
        """Copies CSV with a header line into a table, and returns the number of rows."""
        result = self._pq.PQexec(self._handle, f"COPY {table} FROM STDIN (FORMAT csv, HEADER)".encode())
        try:
            self._expect(result, _COPY_IN)
        finally:
            self._pq.PQclear(result)
        while chunk := source.read(_COPY_CHUNK_BYTES):
            if self._pq.PQputCopyData(self._handle, chunk, len(chunk)) != 1:
                break
        self._pq.PQputCopyEnd(self._handle, None)
        result = self._pq.PQgetResult(self._handle)
        try:
            self._expect(result, _COMMAND_OK)
            return int(self._pq.PQcmdTuples(result))
        finally:
            self._pq.PQclear(result)

    def _expect(self, result: int | None, *statuses: int) -> None:
        if self._pq.PQresultStatus(result) not in statuses:
            cancelled = self._pq.PQresultErrorField(result, _SQLSTATE_FIELD) == _QUERY_CANCELED
            raise CancelledError(*self._error().args) if cancelled else self._error()

    def _error(self) -> BenchError:
        return BenchError(self._pq.PQerrorMessage(self._handle).decode(errors="replace").strip())

    def _read_rows(self, result: int) -> list[TextRow]:
        is_null, value = self._pq.PQgetisnull, self._pq.PQgetvalue
        columns = range(self._pq.PQnfields(result))
        return [
            tuple(None if is_null(result, row, column) else value(result, row, column).decode() for column in columns)
            for row in range(self._pq.PQntuples(result))
        ]
