"""The figures that the project aims for: on a GPU at scale 10, and on a 2-core CPU device at scale 1."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """A bound for each kind of device, or None where that kind has no target."""

    gpu: float | None = None
    cpu: float | None = None
    is_ceiling: bool = False

    def bound(self, is_gpu: bool) -> float | None:
        return self.gpu if is_gpu else self.cpu

    def is_met(self, value: float, bound: float) -> bool:
        return value <= bound if self.is_ceiling else value >= bound


NO_TARGET = Target()


def at_least(bound: float) -> Target:
    return Target(bound, bound)


def at_most(bound: float) -> Target:
    return Target(bound, bound, is_ceiling=True)
