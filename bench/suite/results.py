"""A suite's measurements, and the means and losses that follow from them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from statistics import geometric_mean
from typing import Any

from bench.bounds import Bound
from bench.report import number
from bench.suite.definition import OPENCL, PEERS, Subset
from bench.suite.where import Placement, Where


@dataclass(frozen=True)
class Time:
    """For a query that timed out, the milliseconds are the limit."""

    milliseconds: float
    timed_out: bool = False

    def __str__(self) -> str:
        return Bound.of_time(self.timed_out).sign + number(self.milliseconds)


@dataclass(frozen=True)
class SpeedUp:
    factor: float
    bound: Bound

    def __str__(self) -> str:
        return self.bound.sign + number(self.factor)

    @classmethod
    def of(cls, time: Time, baseline: Time) -> "SpeedUp":
        return cls(baseline.milliseconds / time.milliseconds, Bound.of_ratio(baseline.timed_out, time.timed_out))


@dataclass
class QueryResult:
    """`checked_against` is the engine whose answers the others were compared with, if there were two to compare."""

    name: str
    times: dict[str, Time] = field(default_factory=dict)
    where: Where | None = None
    checked_against: str | None = None
    failure: str | None = None

    @property
    def speed_ups(self) -> dict[str, SpeedUp]:
        opencl = self.times.get(OPENCL)
        return {peer: SpeedUp.of(opencl, self.times[peer]) for peer in PEERS if opencl and peer in self.times}


@dataclass(frozen=True)
class Mean:
    title: str
    queries: list[str]
    times: dict[str, Time]
    speed_ups: dict[str, SpeedUp]


def mean(subset: Subset, results: Sequence[QueryResult]) -> Mean | None:
    """Failed queries are left out. An engine has a mean only if it has a time for each remaining query."""
    members = [result for result in results if result.name in subset.names and result.failure is None]
    if not members:
        return None
    times = {}
    for engine in (OPENCL, *PEERS):
        if all(engine in result.times for result in members):
            each = [result.times[engine] for result in members]
            timed_out = any(time.timed_out for time in each)
            times[engine] = Time(geometric_mean(time.milliseconds for time in each), timed_out)
    title = subset.title
    if len(members) < len(subset.names):
        title += f" ({len(members)} of {len(subset.names)} measured)"
    return Mean(title, [result.name for result in members], times, QueryResult(title, times).speed_ups)


def losses(results: Sequence[QueryResult]) -> list[tuple[str, str, SpeedUp]]:
    """Returns the query, the other engine and the speed-up wherever opencl_ext was slower, the worst first."""
    found = [(result.name, peer, speed_up) for result in results for peer, speed_up in result.speed_ups.items()]
    return sorted((loss for loss in found if loss[2].factor < 1), key=lambda loss: loss[2].factor)


def names_at(place: Placement, results: Sequence[QueryResult]) -> list[str]:
    return [result.name for result in results if result.where is not None and result.where.place is place]


def as_json(subsets: Sequence[Subset], results: Sequence[QueryResult]) -> dict[str, Any]:
    return {
        "queries": [
            asdict(result) | {"speed_ups": {peer: asdict(speed_up) for peer, speed_up in result.speed_ups.items()}}
            for result in results
        ],
        "means": [asdict(found) for subset in subsets if (found := mean(subset, results))],
        "places": {place: names_at(place, results) for place in Placement},
        "losses": [{"query": name, "to": peer, **asdict(speed_up)} for name, peer, speed_up in losses(results)],
    }
