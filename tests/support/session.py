"""One connection, with its notices and its OpenCL context in view."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import Format, TransactionStatus

TEXT_OID = 25

Params = Sequence[object] | None
TextRow = tuple[str | None, ...]


@dataclass(frozen=True)
class Report:
    """A notice, warning or error from the server."""

    severity: str
    sqlstate: str
    message: str
    detail: str
    hint: str

    @classmethod
    def of(cls, diagnostic: psycopg.errors.Diagnostic) -> Self:
        return cls(
            diagnostic.severity_nonlocalized or "",
            diagnostic.sqlstate or "",
            diagnostic.message_primary or "",
            diagnostic.message_detail or "",
            diagnostic.message_hint or "",
        )


@dataclass(frozen=True)
class Answer:
    """A result as the server printed it, with the OID of each column's type."""

    types: tuple[int, ...]
    rows: list[TextRow]


class Session:
    """A connection in autocommit mode. It prepares no statement by itself, so each is planned afresh."""

    def __init__(self, conninfo: str = "") -> None:
        self.connection = psycopg.connect(conninfo, autocommit=True, prepare_threshold=None, client_encoding="UTF8")
        self.pid = self.connection.info.backend_pid
        self.notices: list[Report] = []
        self.connection.add_notice_handler(lambda notice: self.notices.append(Report.of(notice)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    def run(self, sql: str, params: Params = None) -> psycopg.Cursor[tuple[Any, ...]]:
        return self.connection.execute(sql.encode(), params)

    def run_each(self, *statements: str) -> None:
        """Runs statements one at a time, as VACUUM and its like require."""
        for statement in statements:
            self.run(statement)

    def rows(self, sql: str, params: Params = None) -> list[tuple[Any, ...]]:
        return self.run(sql, params).fetchall()

    def value(self, sql: str, params: Params = None) -> Any:
        [(value,)] = self.rows(sql, params)
        return value

    def records(self, sql: str, params: Params = None) -> list[dict[str, Any]]:
        cursor = self.run(sql, params)
        names = [column.name for column in cursor.description or ()]
        return [dict(zip(names, row, strict=True)) for row in cursor]

    def answer(self, sql: str, params: Params = None) -> Answer:
        result = self.run(sql, params).pgresult
        assert result is not None
        reader = Transformer(self.connection)
        reader.set_pgresult(result, set_loaders=False)
        reader.set_loader_types([TEXT_OID] * result.nfields, Format.TEXT)
        types = tuple(result.ftype(column) for column in range(result.nfields))
        return Answer(types, reader.load_rows(0, result.ntuples, tuple))

    def error(self, sql: str, params: Params = None) -> Report:
        """Returns the error that the statement must raise. The connection must survive it."""
        try:
            self.run(sql, params)
        except psycopg.Error as error:
            if self.connection.closed:
                raise
            return Report.of(error.diag)
        raise AssertionError(f"no error from: {sql}")

    def set(self, name: str, value: object) -> None:
        self.run("SELECT set_config(%s, %s, false)", (name, str(value)))

    @contextmanager
    def settings(self, values: Mapping[str, object]) -> Iterator[None]:
        before = {name: self.value("SELECT current_setting(%s, true)", (name,)) for name in values}
        for name, value in values.items():
            self.set(name, value)
        try:
            yield
        finally:
            usable = (TransactionStatus.IDLE, TransactionStatus.INTRANS)
            if self.connection.info.transaction_status in usable:
                for name, value in before.items():
                    if value:
                        self.set(name, value)
                    else:
                        self.run(f"RESET {name}")

    def rollback(self) -> None:
        if self.connection.info.transaction_status != TransactionStatus.IDLE:
            self.run("ROLLBACK")

    def take_notices(self, severity: str) -> list[Report]:
        """Removes and returns what has arrived at this severity."""
        taken = [notice for notice in self.notices if notice.severity == severity]
        self.notices[:] = [notice for notice in self.notices if notice.severity != severity]
        return taken

    def context(self) -> dict[str, Any]:
        """The row of cl_context(); empty before first use."""
        records = self.records("SELECT * FROM cl_context()")
        assert len(records) <= 1
        return records[0] if records else {}

    def launches(self) -> int:
        rows = self.rows("SELECT kernel_launches FROM cl_context()")
        return int(rows[0][0]) if rows else 0
