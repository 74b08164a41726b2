"""Times one engine over a list of queries."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from bench.engines import Engine, Rows

_WARM_UP_SECONDS = 0.5


@dataclass(frozen=True)
class Pace:
    """An engine runs at least `fewest` timed queries, and more while it has spent less than `seconds` on them."""

    fewest: int = 3
    seconds: float = 1.5


@dataclass
class Batch:
    milliseconds: list[float] = field(default_factory=list)
    answers: list[Rows] = field(default_factory=list)


def percentile(samples: Sequence[float], share: float) -> float:
    """Returns the smallest sample such that this share of all samples are no greater."""
    return sorted(samples)[math.ceil(share * len(samples)) - 1]


def warm_up(engine: Engine, queries: Sequence[str]) -> None:
    """Runs the first query, and the others unless the engine is too slow for that to matter."""
    for sql in queries:
        if engine.timed(sql)[0] > _WARM_UP_SECONDS:
            break


def time_batch(engine: Engine, queries: Sequence[str], pace: Pace, query_budget: float) -> Batch:
    """Times the queries in turn. Whatever the pace, no query starts after `query_budget` seconds."""
    batch = Batch()
    for sql in queries:
        seconds, rows = engine.timed(sql)
        batch.milliseconds.append(1000 * seconds)
        batch.answers.append(rows)
        spent = sum(batch.milliseconds) / 1000
        if spent > query_budget or (len(batch.answers) >= pace.fewest and spent > pace.seconds):
            break
    return batch
