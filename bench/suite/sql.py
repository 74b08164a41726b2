"""As much reading of SQL as the suites need: where statements end, and a query's outermost ORDER BY and LIMIT."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*)
      | (?P<quoted>[eE]'(?:[^'\\]|\\.|'')*' | '(?:[^']|'')*' | "(?:[^"]|"")*" | \$(?P<tag>\w*)\$.*?\$(?P=tag)\$)
      | \w[\w$]* | .""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_DIRECTION = re.compile(r"(\s+(ASC|DESC))?(\s+NULLS\s+(FIRST|LAST))?$", re.IGNORECASE)
_NAME = re.compile(r'(\w+)|"((?:[^"]|"")+)"')


def tokens(text: str) -> Iterator[str]:
    """Cuts the text into comments, quoted strings and names, words, and single characters."""
    position = 0
    while found := _TOKEN.match(text, position):
        position = _end_of_comment(text, position) if found[0] == "/*" else found.end()
        yield text[found.start() : position]


def is_comment(token: str) -> bool:
    return token.startswith(("--", "/*"))


def _end_of_comment(text: str, start: int) -> int:
    """Block comments nest."""
    depth = 0
    for mark in _COMMENT_MARK.finditer(text, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(text)


def _outermost(sql: str) -> str:
    """The text in capitals, with a filler of the same length for all that is quoted or in brackets."""
    depth, pieces = 0, []
    for token in tokens(sql):
        depth += (token in ("(", "[")) - (token in (")", "]"))
        is_plain = depth == 0 and token.isascii() and (len(token) == 1 or token.isidentifier())
        pieces.append(token.upper() if is_plain else "#" * len(token))
    return "".join(pieces)


@dataclass(frozen=True)
class Ordering:
    """A query, rewritten so that it also returns the sort keys that it does not show, after its own columns."""

    body: str
    tail: str
    key_positions: tuple[int, ...]
    width: int
    is_limited: bool

    @classmethod
    def of(cls, sql: str, columns: Sequence[str]) -> "Ordering":
        """`sql` has no comments, and `columns` are the names of its result."""
        outline = _outermost(sql)
        order = re.search(r"\bORDER\s+BY\b", outline)
        limit = re.search(r"\b(LIMIT|OFFSET|FETCH)\b", outline)
        end_of_keys = limit.start() if limit else len(sql)
        end_of_body = order.start() if order else end_of_keys

        positions: list[int] = []
        hidden: list[str] = []
        for found in re.compile(r"[^,]+").finditer(outline, order.end() if order else end_of_keys, end_of_keys):
            key = _DIRECTION.sub("", sql[found.start() : found.end()].strip())
            if (position := _position(key, columns)) is None:
                position = len(columns) + len(hidden)
                hidden.append(key)
            positions.append(position)

        source = re.search(r"(?<!DISTINCT\s)\bFROM\b", outline)
        split = source.start() if source else end_of_body
        body = sql[:split] + "".join(f", {key} " for key in hidden) + sql[split:end_of_body]
        return cls(body, sql[end_of_body:], tuple(positions), len(columns) + len(hidden), limit is not None)


def _position(key: str, columns: Sequence[str]) -> int | None:
    if key.isdecimal():
        return int(key) - 1
    if not (found := _NAME.fullmatch(key)):
        return None
    name = found[1].lower() if found[1] else found[2].replace('""', '"')
    return columns.index(name) if name in columns else None
