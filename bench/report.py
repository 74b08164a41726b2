"""Prints figures as they come, and keeps the JSON file current after each case."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.targets import NO_TARGET, Target

_LABEL_WIDTH = 44


class Report:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._facts: dict[str, object] = {}
        self._entries: list[dict[str, Any]] = []
        self._case = self._section = ""
        self.is_gpu = False

    def fact(self, name: str, value: object) -> None:
        """Something true of the whole run."""
        self._facts[name] = value
        print(f"{name}: {value}", flush=True)

    def begin(self, case: str) -> None:
        self._case, self._section = case, ""
        print(f"\n== {case}", flush=True)

    def section(self, title: str) -> None:
        self._section = title
        print(f"  -- {title}", flush=True)

    def end(self, seconds: float) -> None:
        self._section = ""
        self.figure("whole case", seconds, "s")
        if self._path is not None:
            self._path.write_text(json.dumps({"run": self._facts, "figures": self._entries}, indent=1) + "\n")

    def note(self, label: str, text: str) -> None:
        self._add(label, text, text=text)

    def failure(self, message: str) -> None:
        self._add("FAILED", message, failure=message)

    def median(self, label: str, samples: Sequence[float], unit: str, target: Target = NO_TARGET) -> float:
        value = statistics.median(samples)
        spread = f"median of {len(samples)}, {number(min(samples))} to {number(max(samples))}"
        self._figure(label, value, unit, target, spread, samples=list(samples))
        return value

    def figure(self, label: str, value: float, unit: str, target: Target = NO_TARGET) -> None:
        self._figure(label, value, unit, target, "")

    def summarize(self) -> None:
        judged = [entry for entry in self._entries if "met" in entry]
        missed = [entry for entry in judged if not entry["met"]]
        if judged:
            print(f"\n{len(judged) - len(missed)} of {len(judged)} targets met")
        for entry in missed:
            where = ", ".join(filter(None, (entry["case"], entry["section"], entry["label"])))
            print(f"  missed: {where}: {number(entry['value'])} {entry['unit']}, target {entry['target']}")

    def _figure(self, label: str, value: float, unit: str, target: Target, remark: str, **fields: object) -> None:
        if (bound := target.bound(self.is_gpu)) is not None:
            met = target.is_met(value, bound)
            fields |= {"target": f"{'<=' if target.is_ceiling else '>='} {bound:g}", "met": met}
            remark = f"target {fields['target']}: {'met' if met else 'MISSED'}  {remark}"
        self._add(label, f"{number(value):>10} {unit:<7}{remark}", value=value, unit=unit, **fields)

    def _add(self, label: str, shown: str, **fields: object) -> None:
        self._entries.append({"case": self._case, "section": self._section, "label": label, **fields})
        # One write, because the set-up reports from several threads.
        print(f"  {label:<{_LABEL_WIDTH}} {shown}".rstrip() + "\n", end="", flush=True)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
