"""Compares two answers to an aggregate query, which may rightly differ for two reasons.

A group key, min, max, mode, percentile or element of a distinct list may be any spelling of the equal values in the
group, such as 1.0 or 1.00. A float sum or statistic may be off by the rounding error of adding in another order.
PostgreSQL is asked for each group's spellings and magnitudes, and for its rank, since ties may come in any order.
"""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Callable

from tests.generator.checks import rounding
from tests.generator.data.literals import Value, quote, split_array
from tests.generator.sql.aggregates import Call
from tests.generator.sql.query import Query
from tests.generator.sql.statistics import STATISTICS
from tests.support.session import Answer, TextRow

Ask = Callable[[str], Answer]

# By type OID: the distance between floats near 1, and near 0.
PRECISION = {700: (2.0**-23, 2.0**-149), 701: (2.0**-52, 2.0**-1074)}
# The aggregates whose results are values of the group's rows. What percentile_cont interpolates must be exact.
SELECTIONS = ("min", "max", "mode", "percentile_disc", "percentile_cont", "array_agg", "string_agg")


def group_difference(query: Query, got: Answer, ask: Ask) -> str | None:
    """The first difference from PostgreSQL's answer that neither reason explains."""
    width = len(query.keys)
    types = got.types[width:]
    outputs = [*query.keys, *map(str, query.calls), *map(_spellings, query.keys)]
    outputs += map(_reference_sql, query.calls, types)
    outputs.append(f"rank() OVER ({query.order})")
    groups = ask(f"{query.with_clause}SELECT {', '.join(outputs)} {query.source}").rows
    if len(groups) != len(got.rows):
        return f"{len(got.rows)} groups, expected {len(groups)}"

    by_key = defaultdict(list)
    for number, group in enumerate(groups):
        spelled = zip(group[:width], group[len(got.types) :], strict=False)
        choices = [json.loads(texts) if key is not None and texts else [None] for key, texts in spelled]
        for spelling in itertools.product(*choices):
            by_key[spelling].append(number)

    def fault(row: TextRow, group: TextRow) -> str | None:
        wanted, reference = group[width:], group[len(got.types) + width :]
        for call, oid, cell, want, known in zip(query.calls, types, row[width:], wanted, reference, strict=False):
            if not _acceptable(call, oid, cell, want, known, ask):
                return f"{call} is {cell!s:.1000}, expected {want!s:.1000}, in the group {row[:width]}"
        return None

    unseen, ranks = set(range(len(groups))), []
    for row in got.rows:
        # Under grouping sets, several groups may have the same keys. Of those that fit, a row takes the first in rank.
        numbers = sorted(unseen.intersection(by_key[row[:width]]), key=lambda number: _rank(groups[number]))
        if not numbers:
            return f"the group {row[:width]} is unknown or repeated"
        fitting = next((number for number in numbers if not fault(row, groups[number])), None)
        if fitting is None:
            return fault(row, groups[numbers[0]])
        unseen.remove(fitting)
        ranks.append(_rank(groups[fitting]))
    return None if ranks == sorted(ranks) else f"the groups come in the order {ranks!s:.500}"


def _rank(group: TextRow) -> int:
    return int(group[-1] or 0)


def _spellings(expression: str) -> str:
    return f"""json_agg(DISTINCT format('%s', {expression}) COLLATE "C")"""


def _reference_sql(call: Call, oid: int) -> str:
    if call.function in SELECTIONS:
        return call.over(_spellings(call.argument))
    if oid not in PRECISION:
        return "NULL"
    if call.function in STATISTICS:
        return rounding.reference_sql(call.argument, call.regressor or call.argument, call.over)
    count = call.over(f"count({call.argument})")
    magnitude = call.over(f"sum(abs(({call.argument})::float8))")
    return f"json_build_array({count}, {magnitude})"


def _elements(call: Call, text: str) -> tuple[str, list[Value]]:
    """Returns a result's text without its values, and the values."""
    if call.function == "string_agg":
        return "," * text.count(","), list(text.split(","))
    return split_array(text) if call.gives_array else ("", [text])


def _is_respelled(call: Call, got: str, want: str, spellings: list[str], ask: Ask) -> bool:
    (got_frame, got_values), (want_frame, want_values) = _elements(call, got), _elements(call, want)
    if got_frame != want_frame:
        return False
    pairs = [(a, b) for a, b in zip(got_values, want_values, strict=True) if a != b]
    if not pairs or not {value for pair in pairs for value in pair} <= set(spellings):
        return False
    tests = (f"{quote(a)}::{call.compared_as} = {quote(b)}::{call.compared_as}" for a, b in pairs)
    return ask(f"SELECT {' AND '.join(tests)}").rows == [("t",)]


def _acceptable(call: Call, oid: int, got: Value, want: Value, reference: Value, ask: Ask) -> bool:
    if got == want:
        return True
    if reference is not None and call.function in STATISTICS:
        return rounding.is_rounded(call.function, got, want, reference)
    if got is None or want is None or reference is None:
        return False
    if call.function in SELECTIONS:
        return _is_respelled(call, got, want, json.loads(reference), ask)
    if not (math.isfinite(float(got)) and math.isfinite(float(want))):
        return False
    count, magnitude = json.loads(reference)
    epsilon, tiny = PRECISION[oid]
    error: float = (count + 2) * epsilon * float(magnitude) / (count if call.function == "avg" else 1)
    return abs(float(got) - float(want)) <= error + tiny
