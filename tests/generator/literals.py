"""Input text as SQL."""

from collections.abc import Iterable

Value = str | None


def quote(value: Value) -> str:
    return "NULL" if value is None else "'" + value.replace("'", "''") + "'"


def array_text(values: Iterable[Value]) -> str:
    def element(value: Value) -> str:
        if value is None:
            return "NULL"
        return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'

    return "{" + ",".join(map(element, values)) + "}"
