"""How much of a run really tested the device."""

from collections import Counter, defaultdict

# The least share of each shape of query that must have launched a kernel, and needed no recheck.
# Empty tables, NULL operands and segments skipped whole keep these well below 1.
FLOORS = {
    "all": {"on device": 0.3, "refined": 0.03, "sorted": 0.02},
    "scan": {"on device": 0.5, "no recheck": 0.3},
    "aggregate": {"on device": 0.4, "no recheck": 0.25},
    "rescan": {"on device": 0.4},
    "cl_select": {"on device": 0.3},
    "cl_filter": {"on device": 0.3},
    "key": {"on device": 0.4, "no recheck": 0.3},
    "filter": {"on device": 0.4, "no recheck": 0.3},
    "distinct": {"on device": 0.4, "no recheck": 0.3},
    "star": {"on device": 0.28, "no recheck": 0.18},
    "star scan": {"on device": 0.25, "no recheck": 0.18},
    "top rows": {"on device": 0.4, "no recheck": 0.3},
    "top groups": {"on device": 0.4, "no recheck": 0.3},
}
# For each feature of a shape. Each side of a join may be empty or have a key twice, and some expressions mostly raise.
FEATURE_FLOORS = {"scan": 0.3, "distinct": 0.3, "top rows": 0.3, "top groups": 0.3}
LEAST_FLOOR = 0.1
# Fewer cases than this say too little about a share.
SAMPLE = 100
OUTCOMES = ["cases", "on device", "no recheck", "refined", "streamed", "sorted", "index only", "fell back", "raised"]


class Tally:
    """Counts outcomes for each shape of query, and for each feature of a shape."""

    def __init__(self) -> None:
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(self, headings: list[str], outcomes: list[str]) -> None:
        for heading in ["all", *headings]:
            self.counts[heading].update(["cases", *outcomes])

    @property
    def cases(self) -> int:
        return self.counts["all"]["cases"]

    def shortfalls(self) -> list[str]:
        found = []
        for heading, counts in self.counts.items():
            shape = heading.partition(":")[0]
            floors = FLOORS.get(heading, {"on device": FEATURE_FLOORS.get(shape, LEAST_FLOOR)})
            for outcome, floor in floors.items():
                if counts["cases"] >= SAMPLE and counts[outcome] < floor * counts["cases"]:
                    share = f"{counts[outcome]} of {counts['cases']}"
                    found.append(f"{heading}: only {share} counted as {outcome!r}")
        return found

    def __str__(self) -> str:
        lines = [" " * 28 + "".join(f"{outcome:>12}" for outcome in OUTCOMES)]
        for heading, counts in sorted(self.counts.items()):
            lines.append(f"{heading:28}" + "".join(f"{counts[o]:12}" for o in OUTCOMES))
        return "\n".join(lines)
