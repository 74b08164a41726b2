"""Expressions of several columns, and calls of user-defined functions."""

from dataclasses import dataclass, replace

from tests.generator.dashboards.inputs import Inputs, is_ordinary_moment
from tests.generator.dashboards.sources import Source
from tests.generator.data.kinds import (
    BOOLEAN,
    DATE,
    DOUBLE,
    INTEGER,
    INTEGERS,
    INTERVAL,
    NUMERIC,
    TEXT,
    Kind,
    has_one_spelling,
)
from tests.generator.data.tables import Column, expression
from tests.generator.sql.predicates import COMPARISONS
from tests.generator.sql.relations import condition

NUMBERS = ["0", "1", "2", "-3", "100", "86400"]
WORDS = ["", "a", "b", "none", "1", "high"]
SPANS = ["0", "90 minutes", "2 days", "-1 day", "1 mon"]


@dataclass(frozen=True)
class Formula:
    """An expression of several columns.

    The `values` of its `result` are worth comparing it with. A `fallible` formula may raise an error on some rows. If
    it `raises_alone`, its error has a context, so the query must not be able to raise any other error.
    """

    result: Column
    fallible: bool = False
    raises_alone: bool = False
    summable: bool = False

    def __str__(self) -> str:
        return self.result.ref


def _number(sql: str, kind: Kind = NUMERIC, fallible: bool = False) -> Formula:
    """A formula of integers is treated as numeric, since its results compare in the same way."""
    return Formula(expression(f"({sql})", kind, NUMBERS), fallible, summable=True)


def _text(sql: str, *inputs: Column) -> Formula:
    collation = max((column.kind.collation for column in inputs), default="")
    values = WORDS + [value for column in inputs if column.kind.family == "text" for value in column.values[:6]]
    return Formula(expression(f"({sql})", replace(TEXT, collation=collation), values))


class Formulas:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.rng = source.rng
        self.inputs = Inputs(source)

    def test(self, formula: Formula) -> str:
        """A condition on the formula, which raises no error of its own."""
        rng, result = self.rng, formula.result
        if result.kind is BOOLEAN:
            return rng.choice(["{}", "{}", "NOT {}", "{} IS NOT TRUE"]).format(formula)
        first, second = (self._operand(result.values, result.kind.base) for _ in range(2))
        tests = [f"{operator} {first}" for operator in (*COMPARISONS, "<", ">", "IS DISTINCT FROM")]
        tests += [f"BETWEEN SYMMETRIC {first} AND {second}", f"IN ({first}, {second})", "IS NULL", "IS NOT NULL"]
        return f"{formula} {rng.choice(tests)}"

    def _operand(self, values: list[str], type_name: str) -> str:
        return self.source.predicates.operands.write(self.rng.choice(values), type_name)

    def duration(self) -> Formula:
        rng = self.rng
        a = self.inputs.ordinary_moment(chance=0.7)
        b = self.inputs.ordinary_moment(a, chance=0.7)
        fallible = not (is_ordinary_moment(a) and is_ordinary_moment(b))
        later = f"({b.ref} {rng.choice(COMPARISONS)} {a.ref} {rng.choice('+-')} {self._operand(SPANS, 'interval')})"
        formulas = [Formula(expression(later, BOOLEAN, []))] * 2
        difference = f"{b.ref} - {a.ref}"
        if a.kind is DATE and b.kind is DATE:
            formulas += [_number(difference)] * 2
        else:
            formulas += [
                *[Formula(expression(f"({difference})", INTERVAL, SPANS), summable=not fallible)] * 3,
                Formula(expression(f"age({b.ref}, {a.ref})", INTERVAL, SPANS), summable=not fallible),
                *[_number(f"extract(epoch FROM {difference})")] * 2,
                _number(f"floor(extract(epoch FROM {difference}) / 3600)"),
                _number(f"extract(day FROM {difference})"),
                _number(f"date_part('epoch', {difference}) / 60", DOUBLE),
            ]
        return replace(rng.choice(formulas), fallible=fallible)

    def arithmetic(self) -> Formula:
        rng, inputs = self.rng, self.inputs
        columns = [inputs.exact(), inputs.exact(), rng.choice([inputs.exact(), inputs.small()])]
        a, b, c = (column.ref for column in columns)
        # Each formula begins with `a`, so it cannot overflow if that is a numeric.
        may_overflow = columns[0].kind in INTEGERS
        if may_overflow and rng.random() < 0.6:
            a, may_overflow = f"{a}::numeric", False
        x, y = inputs.number(10).ref, inputs.number(10).ref
        factor = self._operand(["1.19", "0.5", "1000.0", "3", "-0.007"], "numeric")
        return rng.choice(
            [
                _number(f"{a} / 1000.0"),
                _number(f"{a} / {factor} + {b}"),
                _number(f"{a} * {b} * (1 - {c} / 100)", fallible=may_overflow),
                _number(f"{a} * {b} * (1 - {c} / 100.0)", fallible=may_overflow),
                _number(f"round({a} * {b} * {factor}, {rng.choice([2, 2, 0, -1])})", fallible=may_overflow),
                _number(f"round(100.0 * {a} / nullif({b}, 0), 1)"),
                _number(f"{a} / nullif({b}, 0)", fallible=may_overflow),
                _number(f"{a} {rng.choice('/%')} {b}", fallible=True),
                _number(f"abs({a} - {b})", fallible=may_overflow),
                _number(f"{rng.choice(['greatest', 'least'])}({a}, {b}{rng.choice(['', ', 0', f', {c}'])})"),
                _number(f"coalesce({a}, 0) + coalesce({b}, 0)", fallible=may_overflow),
                _number(f"{x}::float / nullif({y}, 0)", DOUBLE),
                _number(f"abs({x}::float - {y}) * 0.1", DOUBLE),
                _number(f"greatest({x}::float, {y})", DOUBLE),
            ]
        )

    def label(self) -> Formula:
        first = self.inputs.text()
        second = self.inputs.text(first)
        a, b, number = first.ref, second.ref, self.inputs.exact().ref
        forms = [f"coalesce({a}::text, {b}, 'none')", f"{a} || ' / ' || {b}"] * 2
        forms += [f"concat_ws('-', {a}, {b}, {number})", f"{a} || {b} || {number}", f"nullif({a}::text, {b}::text)"]
        if self.rng.random() < 0.15:
            return _text(f"""regexp_replace({a} COLLATE "C", '^([ab]+).*$', '\\1')""")
        return _text(self.rng.choice(forms), first, second)

    def case(self) -> Formula:
        rng, source = self.rng, self.source
        first, second = (condition(source.predicates, source.columns) for _ in range(2))
        if rng.random() < 0.35:
            a, b = self.inputs.exact().ref, self.inputs.exact().ref
            return _number(f"CASE WHEN {first} THEN {a} WHEN {second} THEN {b} * 0.5 ELSE 0 END")
        text = self.inputs.text()
        otherwise, inputs = rng.choice([("", []), (" ELSE 'none'", []), (f" ELSE {text.ref}::text", [text])])
        return _text(f"CASE WHEN {first} THEN 'high' WHEN {second} THEN 'b'{otherwise} END", *inputs)

    def made_date(self) -> Formula:
        """Writes a call of make_date, which is fallible if the day can be the 31st."""
        days = self.rng.choice([28, 28, 28, 31])
        year, month, day = (f"abs({self.inputs.integer().ref} % {count})::int" for count in (3, 12, days))
        sql = f"make_date(2019 + {year}, 1 + {month}, {self.rng.choice(['1', f'1 + {day}', f'1 + {day}'])})"
        return Formula(expression(sql, DATE, ["2019-01-01", "2020-02-29", "2020-07-01"]), fallible=days == 31)

    def user_defined(self) -> Formula:
        inputs = self.inputs
        column, text, a, b = inputs.any(), inputs.text(), inputs.exact().ref, inputs.exact().ref
        other = inputs.text(text)
        return self.rng.choice(
            [
                _number(f"net_price({a}, {b})"),
                _number(f"looked_up({inputs.integer().ref})"),
                _text(f"tier({a})"),
                _text(f"or_none({column.ref})", column),
                _text(f"path_of({text.ref}, {other.ref})", text, other),
                _text(f"local_hour({inputs.ordinary_moment().ref})"),
            ]
        )

    def spelled(self) -> Formula:
        """Writes a formula that tells apart values that are equal, such as 1.0 and 1.00."""
        rng, inputs = self.rng, self.inputs
        columns = self.source.columns
        several = [c for c in columns if not has_one_spelling(c.kind)]
        column, number = rng.choice(several or columns), inputs.exact().ref
        return rng.choice(
            [
                _text(f'spelling({column.ref}) COLLATE "C"'),
                _text(f'or_none({column.ref}) COLLATE "C"'),
                _text(f"""concat({column.ref}, ':', {number}) COLLATE "C" """),
                _number(f"decimals({number})", INTEGER),
                _number(f"scale({number} * {inputs.exact().ref}::numeric)", INTEGER),
            ]
        )

    def raising(self) -> Formula:
        """The value that raises the error may be in no row, or only in rows that are dead or filtered out."""
        rng, column = self.rng, self.inputs.any()
        if rng.random() < 0.25:
            sql = f"inverse({self.inputs.exact().ref})"
            return replace(_number(sql), fallible=True, raises_alone=True)
        value = rng.choice(column.values) if rng.random() < 0.6 else column.kind.ordinary(rng)
        sql = f"checked({column.ref}, {self._operand([value], column.kind.base)}::text)"
        return Formula(replace(column, ref=sql), fallible=True, raises_alone=True)
