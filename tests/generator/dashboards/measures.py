"""Percentiles, modes, statistics, sums of intervals, bitwise aggregates and lists of distinct values."""

from collections.abc import Callable
from dataclasses import replace

from tests.generator.dashboards.inputs import Inputs, has_equal_intervals
from tests.generator.dashboards.sources import Source
from tests.generator.data.kinds import DOUBLE, FLOATS, INTEGERS
from tests.generator.data.literals import Value, array_text
from tests.generator.data.tables import Column
from tests.generator.sql.aggregates import Call
from tests.generator.sql.clauses import direction
from tests.generator.sql.statistics import BIVARIATE, QUOTIENTS, UNIVARIATE

# Some of these, times a count of rows, are a whole number only before they are rounded to a float.
FRACTIONS = ["0", "1", "0.5", "0.5", "0.5", "0.25", "0.9", "0.95", "0.99", "0.1", "0.07", "0.3333333333333333", "1e-20"]
INVALID_FRACTIONS = ["-0.1", "1.0000001", "50", "NaN", "Infinity"]


def compared_as(column: Column) -> str:
    return column.kind.base + column.kind.collate


class Measures:
    """Writes the calls of one query, noting in `features` what they have. None raises an error unless it says so."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.rng = source.rng
        self.inputs = Inputs(source)
        self.features: set[str] = set()

    def any(self) -> Call:
        writers: list[Callable[[], Call]] = [self.percentile, self.mode, self.spread, self.regression, self.listed]
        return self.rng.choice(writers)()

    def simple(self) -> Call:
        """Writes a call whose result has only one spelling."""
        serial, column = self.source.serial, self.inputs.any().ref
        calls = [("count", "*"), ("count", "*"), ("count", column), ("count", f"DISTINCT {column}")]
        return Call(*self.rng.choice([*calls, ("sum", serial), ("avg", serial), ("max", serial)]))

    def percentile(self, invalid: bool = False) -> Call:
        """With an `invalid` fraction it raises an error, unless there is no group or the fractions are NULL."""
        is_array = self.rng.random() < 0.4
        return replace(self._percentile(self._fractions(is_array, invalid)), gives_array=is_array)

    def _percentile(self, fractions: str) -> Call:
        rng = self.rng
        if rng.random() < 0.45:
            return self._ordered("percentile_disc", fractions, self.inputs.any())
        if rng.random() < 0.8:
            column = self.inputs.number(100)
            call = self._ordered("percentile_cont", fractions, column)
            return replace(call, argument=f"{column.ref}::float8", compared_as=DOUBLE.base)
        # Between equal intervals, the rounding of the result would depend on which spelling comes first.
        self.features.add("of intervals")
        column = self.inputs.interval()
        column = self.inputs.duration() if has_equal_intervals(column) else column
        return self._ordered("percentile_cont", fractions, column)

    def mode(self, column: Column | None = None) -> Call:
        return self._ordered("mode", "", column or self.inputs.any())

    def spread(self) -> Call:
        rng, function = self.rng, self.rng.choice(list(UNIVARIATE))
        column = self.inputs.floating(rng.choice([10, 10, 70])) if rng.random() < 0.35 else self.inputs.exact()
        if column.kind in FLOATS:
            self.features.add("of floats")
            return Call(function, column.ref, self._filter(), DOUBLE.base)
        self.features.add("of integers" if column.kind in INTEGERS else "of numeric")
        distinct = "DISTINCT " if column.kind in INTEGERS and rng.random() < 0.1 else ""
        return Call(function, distinct + column.ref, self._filter())

    def regression(self) -> Call:
        """A statistic that divides gets numbers of moderate size, whose differences a float represents well."""
        function = self.rng.choice([*BIVARIATE, "corr", "corr", "regr_slope", "regr_count"])
        self.features.add(function.partition("_")[0])
        y, x = (self.inputs.number(10 if function in QUOTIENTS else 70).ref for _ in range(2))
        return Call(function, y, self._filter(), DOUBLE.base, f"{function}({y}, {x})", regressor=x)

    def interval_sum(self) -> Call:
        """Writes a sum or an average of intervals, which may overflow."""
        function, column = self.rng.choice(["sum", "avg"]), self.inputs.interval()
        self.features.add(function)
        distinct = "DISTINCT " if self.rng.random() < 0.1 and not has_equal_intervals(column) else ""
        return Call(function, distinct + column.ref, self._filter(), "interval")

    def bits(self) -> Call:
        rng, ref = self.rng, self.inputs.integer().ref
        function = rng.choice(["bit_and", "bit_and", "bit_or", "bit_or", "bit_xor"])
        self.features.add(function)
        # Over many random values, all bits would come out the same.
        masked = f"{ref} {'|' if function == 'bit_and' else '&'} {rng.choice([5, 240, -256])}"
        return Call(function, rng.choice([ref, ref, ref, masked, f"DISTINCT {ref}"]), self._filter())

    def listed(self) -> Call:
        """PostgreSQL sorts the values to find the distinct ones, so their order is certain even without ORDER BY."""
        rng, function = self.rng, self.rng.choice(["string_agg", "array_agg"])
        column = self.inputs.text() if function == "string_agg" else self.inputs.any()
        argument, rest, type_name = column.ref, "", compared_as(column)
        if function == "string_agg":
            argument, type_name = f"{column.ref}::text", f"text{column.kind.collate}"
            # Only a comma lets the comparison find the elements, which it needs if they have several spellings.
            rest = ", " + rng.choice(["','"] if column.kind.collation else ["','", "', '", "''", "NULL"])
        self.features.add(function)
        if rng.random() < 0.5:
            self.features.add("ORDER BY")
            rest += " ".join([" ORDER BY", argument, *direction(rng)])
        written = f"{function}(DISTINCT {argument}{rest})"
        return Call(function, argument, self._filter(), type_name, written, gives_array=function == "array_agg")

    def _filter(self) -> str | None:
        if self.rng.random() >= 0.15:
            return None
        self.features.add("FILTER")
        return self.source.predicates.tree(0)

    def _ordered(self, function: str, fractions: str, column: Column) -> Call:
        words = direction(self.rng)
        self.features.update({function, *words} - {"NULLS FIRST", "NULLS LAST"})
        written = f"{function}({fractions}) WITHIN GROUP (ORDER BY {' '.join([column.ref, *words])})"
        return Call(function, column.ref, self._filter(), compared_as(column), written)

    def _fractions(self, is_array: bool, invalid: bool) -> str:
        rng, write = self.rng, self.source.predicates.operands.write

        def fraction() -> Value:
            if rng.random() < 0.05:
                self.features.add("NULL fraction")
                return None
            return rng.choice(FRACTIONS) if rng.random() < 0.85 else str(rng.random())

        if not is_array:
            return write(rng.choice(INVALID_FRACTIONS) if invalid else fraction(), "float8")
        self.features.add("array")
        fractions = [fraction() for _ in range(rng.choice([0, 1, 2, 3, 3, 3, 4, 9]))]
        if invalid:
            fractions.insert(rng.randint(0, len(fractions)), rng.choice(INVALID_FRACTIONS))
        text = array_text(fractions)
        if fractions and rng.random() < 0.15:
            # The result has the dimensions and the bounds of the fractions.
            text = rng.choice([f"{{{text},{text}}}", f"[0:{len(fractions) - 1}]={text}"])
        return write(None if rng.random() < 0.02 else text, "float8[]")
