"""Calls of cl_select, cl_filter and cl_positions, each with a plain query that means the same."""

from tests.generator.data.literals import array_text, quote
from tests.generator.data.tables import Column
from tests.generator.sql.predicates import COMPARISONS, Predicates
from tests.generator.sql.query import Query


def function_test(predicates: Predicates, column: Column, subject: str) -> tuple[str, str, str]:
    """Draws a test. Returns the function name's suffix, its last arguments, and the same test of `subject` in SQL."""
    rng, operands = predicates.rng, predicates.operands
    if rng.random() < 0.5:
        op, operand = rng.choice([*COMPARISONS, "!="]), operands.any(column)
        return "", f"'{op}', {operand}", f"{subject} {op} {operand}"
    low, high, bounds = operands.any(column), operands.any(column), rng.choice("[(") + rng.choice("])")
    above, below = ">=" if "[" in bounds else ">", "<=" if "]" in bounds else "<"
    condition = f"{subject} {above} {low} AND {subject} {below} {high}"
    return "_between", f"{low}, {high}, '{bounds}'", condition


def select_call(predicates: Predicates) -> Query:
    columns = [c for c in predicates.table.columns if c.ref == c.name]
    column = predicates.rng.choice(columns)
    suffix, arguments, condition = function_test(predicates, column, column.name)
    call = f"cl_select{suffix}(NULL::t, '{column.name}', {arguments})"
    return Query("cl_select", f"SELECT * FROM {call}", plain_sql=f"SELECT * FROM t WHERE {condition}")


def array_call(predicates: Predicates) -> Query:
    rng = predicates.rng
    columns = [c for c in predicates.table.columns if c.kind.family in ("number", "moment")]
    column = rng.choice(columns)
    count, first = rng.choice([1, 5, 33, 200]), rng.choice([1, 1, 0, -7, 1000])
    text = f"[{first}:{first + count - 1}]={array_text(column.draw(rng) for _ in range(count))}"
    array = f"{quote(text)}::{column.kind.base}[]"
    suffix, arguments, condition = function_test(predicates, column, "x")
    name, output = rng.choice([("cl_filter", "x"), ("cl_positions", f"(n + {first} - 1)::int")])
    plain = f"SELECT {output} FROM unnest({array}) WITH ORDINALITY u(x, n) WHERE {condition}"
    return Query(
        "cl_filter",
        f"SELECT {name}{suffix}({array}, {arguments})",
        plain_sql=f"SELECT ARRAY({plain} ORDER BY n)",
    )
