"""How far rounding can move a statistic of floats.

Each statistic is a function of a group's means and of its sums of squared deviations. PostgreSQL updates those sums
with the method of Youngs and Cramer, whose error is within n * epsilon * sqrt(sum(x^2) * Sxx) in any order of the rows
(Chan, Golub and LeVeque). A method that subtracts one large sum from another has a far greater error, and fails.
"""

import itertools
import json
import math
from collections.abc import Callable

from tests.generator.data.literals import Value
from tests.generator.sql.statistics import QUOTIENTS, STATISTICS, Moments

EPSILON = 2.0**-52


def reference_sql(y: str, x: str, over: Callable[[str], str]) -> str:
    """Writes an expression for the figures that `is_rounded` needs. `over` adds the statistic's FILTER to a call."""
    calls = [f"regr_{name}({y}, {x})" for name in ("count", "avgx", "avgy", "sxx", "syy", "sxy")]
    for value, other in ((x, y), (y, x)):
        calls += [f"{end}(CASE WHEN ({other}) IS NOT NULL THEN ({value})::float8 END)" for end in ("min", "max")]
    return f"json_build_array({', '.join(map(over, calls))})"


class Variable:
    """Bounds on the rounding errors in one argument's mean and in its sum of squared deviations, `squares`."""

    def __init__(self, n: float, mean: float, squares: float, least: float, greatest: float) -> None:
        growth = (n + 2) * EPSILON
        # Equal values deviate by exactly 0 if their sums are exact.
        is_exact = least == greatest and (n <= 3 or (abs(least) * n < 2**40 and (least * 1024).is_integer()))
        norm = math.sqrt(squares + n * mean * mean)
        self.mean_error = growth * norm / math.sqrt(n)
        self.deviation = math.sqrt(squares)
        self.deviation_error = 0 if is_exact else growth * norm
        self.squares_error = self.error_with(self)
        self.may_be_zero = 0 < self.squares_error >= squares

    def error_with(self, other: "Variable") -> float:
        """The bound for the sum of the products of the two variables' deviations."""
        error, other_error = self.deviation_error, other.deviation_error
        return error * other.deviation + other_error * self.deviation + error * other_error


def is_rounded(function: str, got: Value, want: Value, reference: str) -> bool:
    """Whether rounding explains the difference between two results."""
    if json.loads(reference)[0] == 0:
        return False
    numbers = [float(number) for number in json.loads(reference)]
    seen = Moments(*numbers[:6])
    x, y = Variable(seen.n, seen.x, seen.xx, *numbers[6:8]), Variable(seen.n, seen.y, seen.yy, *numbers[8:])
    if function in QUOTIENTS and (x.may_be_zero or (y.may_be_zero and function in ("corr", "regr_r2"))):
        # The divisor is only rounding error, as for a column of 0.1, so PostgreSQL's own result is arbitrary.
        return True
    if got is None or want is None or not (math.isfinite(float(got)) and math.isfinite(float(want))):
        return False

    statistic, distance = STATISTICS[function], abs(float(got) - float(want))
    middle = statistic(seen)
    errors = (0, x.mean_error, y.mean_error, x.squares_error, y.squares_error, x.error_with(y))
    for corner in itertools.product(*({v - error, v + error} for v, error in zip(seen, errors, strict=True))):
        moved = Moments(*corner)
        moved = moved._replace(xx=max(moved.xx, 0), yy=max(moved.yy, 0))
        # Each of the two results has such an error.
        if distance <= 2 * abs(statistic(moved) - middle) + 4 * EPSILON * abs(middle):
            return True
    return False
