"""The statistical aggregates, each as a function of a group's count, means and sums of squared deviations."""

import math
from collections.abc import Callable
from typing import NamedTuple


class Moments(NamedTuple):
    n: float
    x: float
    y: float
    xx: float
    yy: float
    xy: float


Statistic = Callable[[Moments], float]
UNIVARIATE: dict[str, Statistic] = {
    "var_pop": lambda m: m.xx / m.n,
    "var_samp": lambda m: m.xx / (m.n - 1),
    "variance": lambda m: m.xx / (m.n - 1),
    "stddev_pop": lambda m: math.sqrt(m.xx / m.n),
    "stddev_samp": lambda m: math.sqrt(m.xx / (m.n - 1)),
    "stddev": lambda m: math.sqrt(m.xx / (m.n - 1)),
}
QUOTIENTS: dict[str, Statistic] = {
    "corr": lambda m: m.xy / math.sqrt(m.xx * m.yy),
    "regr_r2": lambda m: m.xy * m.xy / (m.xx * m.yy) if m.yy else 1,
    "regr_slope": lambda m: m.xy / m.xx,
    "regr_intercept": lambda m: m.y - m.x * m.xy / m.xx,
}
BIVARIATE: dict[str, Statistic] = {
    **QUOTIENTS,
    "covar_pop": lambda m: m.xy / m.n,
    "covar_samp": lambda m: m.xy / (m.n - 1),
    "regr_avgx": lambda m: m.x,
    "regr_avgy": lambda m: m.y,
    "regr_sxx": lambda m: m.xx,
    "regr_syy": lambda m: m.yy,
    "regr_sxy": lambda m: m.xy,
}
STATISTICS = UNIVARIATE | BIVARIATE
