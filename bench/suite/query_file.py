"""Reads a file of queries. Semicolons separate them, and a comment `-- name: NAME` before a query names it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from bench.errors import BenchError
from bench.suite.sql import is_comment, tokens

_NAME = re.compile(r"--\s*name:\s*(\S.*?)\s*")
_QUERY = re.compile(r"[\s(]*(SELECT|WITH|VALUES|TABLE)\b", re.IGNORECASE)


def read_queries(path: Path) -> dict[str, list[str]]:
    """The statements by name, without their comments. Those that share a name are variants of one query."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise BenchError(f"cannot read {path}: {error}") from error
    queries = defaultdict(list)
    for number, (name, sql) in enumerate(_statements(text), 1):
        if not _QUERY.match(sql):
            raise BenchError(f"statement {number} of {path} is not a query: {' '.join(sql.split()):.60}")
        queries[name or f"q{number}"].append(sql)
    if not queries:
        raise BenchError(f"{path} holds no query")
    return dict(queries)


def _statements(text: str) -> Iterator[tuple[str | None, str]]:
    name, pieces = None, list[str]()
    for token in (*tokens(text), ";"):
        if token != ";":
            if found := _NAME.fullmatch(token):
                name = found[1]
            pieces.append(" " if is_comment(token) else token)
        elif sql := "".join(pieces).strip():
            yield name, sql
            name, pieces = None, []
