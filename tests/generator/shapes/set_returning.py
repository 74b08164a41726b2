"""Queries with a set-returning function as a group key or an output."""

from tests.generator.sql.clauses import maybe_condition, where
from tests.generator.sql.deterministic import Selects
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Query
from tests.support.plans import Plan


def _set(predicates: Predicates, integer: str) -> str:
    """Some sets are empty, so that a limit needs more rows than it returns."""
    rng = predicates.rng
    last = predicates.operands.write(rng.choice("0123"), "integer")
    constant = ["one_and_two()", "one_and_two()", "unnest(ARRAY[1, NULL, 1])", f"generate_series(1, {last})"]
    return rng.choice([*constant, *[f"generate_series(1, {integer} % 3)"] * 2, f"unnest(ARRAY[{integer}, 7])"])


def set_returning(predicates: Predicates) -> Query:
    rng = predicates.rng
    if rng.random() < 0.5:
        keys = [_set(predicates, "id"), *rng.choice([[], ["id % 4"]])]
        source = f"FROM t{where(predicates, *maybe_condition(predicates, 0.6))}"
        sql = f"SELECT {', '.join(keys)}, count(*), sum(id) {source} GROUP BY {', '.join(keys)}"
        return Query("sets", sql, Plan.uses_device, features={"key"})
    select = Selects(predicates, []).any()
    select.outputs.append(_set(predicates, select.outputs[0]))
    return Query("sets", str(select), Plan.uses_device, features={"output"})
