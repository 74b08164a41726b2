"""Reads the files that `python -m bench --json` wrote."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# The figures of one section of a case, by their label and unit.
Section = dict[tuple[str, str], float]


@dataclass
class Results:
    """All that was measured on one device at one scale.

    `cases` holds each case's sections by their title. A failed case has none, since its answers may have been wrong.
    `suites` holds each suite as the file does, where every query has its own record of failure.
    """

    device: str
    scale: float
    cases: dict[str, dict[str, Section]] = field(default_factory=dict)
    suites: dict[str, Any] = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)

    @property
    def title(self) -> str:
        return f"{self.device}, scale {self.scale:g}"

    def add(self, document: dict[str, Any]) -> None:
        """Adds one file. Its figures replace any earlier ones of the same name."""
        entries = document["figures"]
        failed = {entry["case"] for entry in entries if "failure" in entry}
        self.failed |= failed
        self.suites |= document.get("suites", {})
        for entry in entries:
            if "value" in entry and "bound" not in entry and entry["case"] not in failed:
                section = self.cases.setdefault(entry["case"], {}).setdefault(entry["section"], {})
                section[entry["label"], entry["unit"]] = entry["value"]


def read(paths: Sequence[Path]) -> list[Results]:
    """Combines the files, and returns the results in the order of device and scale."""
    found: dict[tuple[str, float], Results] = {}
    for path in paths:
        document = json.loads(path.read_text())
        key = document["run"].get("device", "no device"), document["run"]["scale"]
        found.setdefault(key, Results(*key)).add(document)
    return [found[key] for key in sorted(found)]
