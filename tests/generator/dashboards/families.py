"""The families of dashboard queries, and the choice among them. A family's name is the shape of its queries."""

from collections.abc import Callable, Sequence
from functools import partial

from tests.generator.dashboards import first_rows, panels, rollups, set_operations
from tests.generator.dashboards.formulas import Formula, Formulas
from tests.generator.dashboards.measures import Measures
from tests.generator.data.dimensions import Dimension
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Query

Writer = Callable[[str, Predicates, list[Dimension]], Query]


def _computed(*writers: Callable[[Formulas], Formula]) -> Writer:
    return partial(panels.computed, writers=writers)


FAMILIES: dict[str, tuple[Writer, float]] = {
    "percentiles": (panels.percentiles, 10),
    "mode": (partial(panels.measured, write=Measures.mode), 3),
    "variance": (partial(panels.measured, write=Measures.spread), 5),
    "regression": (partial(panels.measured, write=Measures.regression), 5),
    "interval sums": (partial(panels.measured, write=Measures.interval_sum), 3),
    "bits": (partial(panels.measured, write=Measures.bits), 2),
    "lists": (partial(panels.measured, write=Measures.listed), 4),
    "durations": (_computed(Formulas.duration), 6),
    "arithmetic": (_computed(Formulas.arithmetic), 8),
    "labels": (_computed(Formulas.label, Formulas.label, Formulas.case, Formulas.case, Formulas.made_date), 7),
    "functions": (_computed(Formulas.user_defined, Formulas.spelled, Formulas.raising), 9),
    "time buckets": (panels.time_buckets, 9),
    "grouping sets": (rollups.grouping_sets, 10),
    "set operations": (set_operations.set_operation, 9),
    "distinct on": (first_rows.distinct_on, 5),
    "ranks": (first_rows.ranked, 5),
}


def any_family(predicates: Predicates, dimensions: list[Dimension], names: Sequence[str]) -> Query:
    [name] = predicates.rng.choices(names, [FAMILIES[name][1] for name in names])
    return FAMILIES[name][0](name, predicates, dimensions)
