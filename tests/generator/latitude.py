"""The ways in which two right answers to an aggregate query may differ.

A group key, min or max may be any of the equal values among the group's rows (1.0 or 1.00), and a
float sum may be off by the rounding error of adding in another order. PostgreSQL is asked for the
spellings and the magnitudes that each group holds, and for its rank, since ties may come in any order.
"""

import itertools
import json
import math
from collections.abc import Callable

from tests.generator.aggregates import Call
from tests.generator.literals import Value, quote
from tests.generator.query import Query
from tests.support.session import Answer

Ask = Callable[[str], Answer]

# By type OID: the distance between floats near 1, and near 0.
PRECISION = {700: (2.0**-23, 2.0**-149), 701: (2.0**-52, 2.0**-1074)}


def unexplained(query: Query, got: Answer, ask: Ask) -> str | None:
    """The first difference from PostgreSQL's answer that neither freedom explains."""
    width = len(query.keys)
    types = got.types[width:]
    outputs = [*query.keys, *map(str, query.calls), *map(_spellings, query.keys)]
    outputs += map(_evidence, query.calls, types)
    outputs.append(f"rank() OVER ({query.order})")
    groups = ask(f"{query.with_clause}SELECT {', '.join(outputs)} {query.source}").rows
    if len(groups) != len(got.rows):
        return f"{len(got.rows)} groups, expected {len(groups)}"

    by_key = {}
    for number, group in enumerate(groups):
        spelled = zip(group[:width], group[len(got.types) :], strict=False)
        choices = [json.loads(texts) if key is not None and texts else [None] for key, texts in spelled]
        by_key.update(dict.fromkeys(itertools.product(*choices), number))

    unseen = set(range(len(groups)))
    for row in got.rows:
        number = by_key.get(row[:width], -1)
        if number not in unseen:
            return f"the group {row[:width]} is unknown or repeated"
        unseen.remove(number)
        wanted, evidence = groups[number][width:], groups[number][len(got.types) + width :]
        for call, oid, cell, want, fact in zip(query.calls, types, row[width:], wanted, evidence, strict=False):
            if not _acceptable(call, oid, cell, want, fact, ask):
                return f"{call} is {cell}, expected {want}, in the group {row[:width]}"
    ranks = [int(groups[by_key[row[:width]]][-1] or 0) for row in got.rows]
    return None if ranks == sorted(ranks) else f"the groups come in the order {ranks!s:.500}"


def _spellings(expression: str) -> str:
    return f"""json_agg(DISTINCT format('%s', {expression}) COLLATE "C")"""


def _evidence(call: Call, oid: int) -> str:
    if call.function in ("min", "max"):
        return call.over(_spellings(call.argument))
    if oid in PRECISION:
        count = call.over(f"count({call.argument})")
        magnitude = call.over(f"sum(abs(({call.argument})::float8))")
        return f"json_build_array({count}, {magnitude})"
    return "NULL"


def _acceptable(call: Call, oid: int, got: Value, want: Value, evidence: Value, ask: Ask) -> bool:
    if got == want:
        return True
    if got is None or want is None or evidence is None:
        return False
    if call.function in ("min", "max"):
        equal = f"SELECT {quote(got)}::{call.compared_as} = {quote(want)}::{call.compared_as}"
        return got in json.loads(evidence) and ask(equal).rows == [("t",)]
    if not (math.isfinite(float(got)) and math.isfinite(float(want))):
        return False
    count, magnitude = json.loads(evidence)
    epsilon, tiny = PRECISION[oid]
    error: float = (count + 2) * epsilon * float(magnitude) / (count if call.function == "avg" else 1)
    return abs(float(got) - float(want)) <= error + tiny
