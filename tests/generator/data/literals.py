"""Input text as SQL, and the text of arrays."""

import re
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


def split_array(text: str) -> tuple[str, list[Value]]:
    """An array's text with a ? in place of each element, and the elements."""
    values: list[Value] = []

    def take(match: re.Match[str]) -> str:
        quoted, plain = match.groups()
        values.append(re.sub(r"\\(.)", r"\1", quoted) if plain is None else None if plain == "NULL" else plain)
        return "?"

    bounds, brace, rest = text.partition("{")
    return bounds + brace + re.sub(r'"((?:[^"\\]|\\.)*)"|([^{},]+)', take, rest), values
