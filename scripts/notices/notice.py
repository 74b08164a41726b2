"""A dependency's notice, and the text file that holds them all."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

PREAMBLE = """\
The library opencl_ext.so and the program opencl_ext_worker contain code of the
Rust crates below and of the Rust standard library. These are their notices.
A text that several of them share is printed once.
"""
RULE = "=" * 80


class NoNoticeError(Exception):
    """The terms of a dependency cannot be stated, so it must not be shipped."""


@dataclass(frozen=True)
class Notice:
    title: str
    facts: Sequence[str]
    texts: Mapping[str, str]


def states_terms(text: str) -> bool:
    """Tells a licence from a file that only names one. Licences disclaim warranty."""
    return "warrant" in text.lower()


def standard_texts(title: str, expression: str, folders: Sequence[Path]) -> dict[str, str]:
    """The texts of the licences in an SPDX expression. Of a plain choice among licences, any one is enough."""
    words = re.findall(r"[\w.+-]+", expression)
    names = [word for word in words if word not in ("AND", "OR", "WITH")]
    found = {}
    for name in names:
        files = (file for folder in folders for file in (folder / f"{name}.txt", folder / name) if file.is_file())
        if file := next(files, None):
            found[name] = file.read_text(encoding="utf-8")
    missing = [name for name in names if name not in found]
    if not found or (missing and {"AND", "WITH"}.intersection(words)):
        places = " or ".join(map(str, folders))
        raise NoNoticeError(f"{title} has no licence file, and there is no text of {', '.join(missing)} in {places}")
    return {f"The standard text of {name}": text for name, text in found.items()}


def render(notices: Iterable[Notice]) -> str:
    parts = [PREAMBLE]
    printed: dict[str, str] = {}
    for notice in notices:
        parts.append("\n".join([RULE, notice.title, RULE, *notice.facts, ""]))
        for name, text in notice.texts.items():
            words = " ".join(text.split())
            if words in printed:
                parts.append(f"--- {name}: as {printed[words]}, above\n")
            else:
                printed[words] = f'"{name}" under {notice.title}'
                parts.append(f"--- {name}\n\n" + text.strip("\n").rstrip() + "\n")
    return "\n".join(parts)
