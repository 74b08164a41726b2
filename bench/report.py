"""Prints figures as they come, and keeps the JSON file current after each case."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.bounds import Bound
from bench.targets import NO_TARGET, Target

_LABEL_WIDTH = 44


class Report:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._facts: dict[str, object] = {}
        self._entries: list[dict[str, Any]] = []
        self._suites: dict[str, object] = {}
        self._case = self._section = ""
        self.is_gpu = False

    def fact(self, name: str, value: object) -> None:
        """Records something that is true of the whole run, such as the device."""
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
        self._save()

    def suite(self, results: object) -> None:
        """Saves the current suite's results so far, so that a run that is killed leaves them."""
        self._suites[self._case] = results
        self._save()

    def note(self, label: str, text: str) -> None:
        self._add(label, text, text=text)

    def failure(self, message: str) -> None:
        self._add("FAILED", message, failure=message)

    def median(self, label: str, samples: Sequence[float], unit: str, target: Target = NO_TARGET) -> float:
        value = statistics.median(samples)
        spread = f"median of {len(samples)}, {number(min(samples))} to {number(max(samples))}"
        self._figure(label, value, unit, target, spread, samples=list(samples))
        return value

    def figure(
        self, label: str, value: float, unit: str, target: Target = NO_TARGET, bound: Bound = Bound.EXACT
    ) -> None:
        self._figure(label, value, unit, target, bound.remark, bound)

    def summarize(self) -> None:
        judged = [entry for entry in self._entries if "met" in entry]
        missed = [entry for entry in judged if not entry["met"]]
        if judged:
            print(f"\n{len(judged) - len(missed)} of {len(judged)} targets met")
        for entry in missed:
            where = ", ".join(filter(None, (entry["case"], entry["section"], entry["label"])))
            print(f"  missed: {where}: {number(entry['value'])} {entry['unit']}, target {entry['target']}")

    def _save(self) -> None:
        if self._path is not None:
            results = {"run": self._facts, "figures": self._entries, "suites": self._suites}
            self._path.write_text(json.dumps(results, indent=1) + "\n")

    def _figure(
        self,
        label: str,
        value: float,
        unit: str,
        target: Target,
        remark: str,
        bound: Bound = Bound.EXACT,
        **fields: object,
    ) -> None:
        """A bound meets a target only if the true value must then meet it too."""
        if bound is not Bound.EXACT:
            fields |= {"bound": bound}
        if (aim := target.bound(self.is_gpu)) is not None:
            is_safe = bound in (Bound.EXACT, Bound.UPPER if target.is_ceiling else Bound.LOWER)
            met = is_safe and target.is_met(value, aim)
            fields |= {"target": f"{'<=' if target.is_ceiling else '>='} {aim:g}", "met": met}
            remark = f"target {fields['target']}: {'met' if met else 'MISSED'}  {remark}"
        self._add(label, f"{number(value):>10} {unit:<7}{remark}", value=value, unit=unit, **fields)

    def _add(self, label: str, shown: str, **fields: object) -> None:
        self._entries.append({"case": self._case, "section": self._section, "label": label, **fields})
        # One write, because the set-up reports from several threads.
        print(f"  {label:<{_LABEL_WIDTH}} {shown}".rstrip() + "\n", end="", flush=True)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def markdown_table(heads: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = ([cell.replace("|", "\\|") for cell in row] for row in (heads, ["---"] * len(heads), *rows))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"
