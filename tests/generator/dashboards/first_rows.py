"""The first rows for each key: DISTINCT ON, and window functions that rank, with a filter above them."""

from tests.generator.dashboards.inputs import Inputs
from tests.generator.dashboards.sources import Source
from tests.generator.dashboards.time_buckets import time_bucket
from tests.generator.data.dimensions import Dimension
from tests.generator.sql.clauses import direction
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Alternatives, Query

RANK_FILTERS = ["n = 1", "n = 1", "n <= {}", "n <= {}", "n < {}", "{} >= n", "n = {}", "n BETWEEN 2 AND {}", "n > {}"]


class Ordering:
    """Draws the keys, the order within each key, and outputs that determine a row's position in that order."""

    def __init__(self, source: Source, key_counts: list[int], term_counts: list[int]) -> None:
        rng, inputs = source.rng, Inputs(source)
        self.keys = [
            rng.choice([inputs.any(), inputs.any(), inputs.small()]).ref for _ in range(rng.choice(key_counts))
        ]
        if self.keys and rng.random() < 0.1 and not (bucket := time_bucket(source)).fallible:
            self.keys[0] = str(bucket)
        self.keys = list(dict.fromkeys(self.keys))
        terms = [rng.choice([inputs.any(), inputs.moment()]).ref for _ in range(rng.choice(term_counts))]
        self.has_ties = rng.random() < 0.35
        terms += [] if self.has_ties else source.serials
        terms = [term for term in dict.fromkeys(terms) if term not in self.keys]
        self.order = [" ".join([term, *direction(rng)]) for term in terms]

        shown = rng.choice([source.serials, [*self.keys, *terms], [*self.keys, *source.serials]]) or source.serials
        shown = [*shown, *rng.choice([[], [inputs.any().ref], [inputs.any().ref], ["spare"]])]
        self.outputs = ", ".join(f"{output} AS f{n}" for n, output in enumerate(shown))
        self.names = ", ".join(f"f{n}" for n in range(len(shown)))
        self.rows = source.rows()
        self.feature = "ties" if self.has_ties else "no ties"

    def alternatives(self, is_ordered: bool) -> Alternatives:
        terms = ", ".join([*self.keys, *self.order])
        window = f"ORDER BY {terms}" if terms else ""
        return Alternatives(f"SELECT {self.outputs}, dense_rank() OVER ({window}) {self.rows}", is_ordered)


def _summary(source: Source, inner: str, *conditions: str) -> str:
    """Aggregates the first rows, perhaps under a condition that must not be tested before those rows are chosen."""
    tests = [*conditions, *source.rng.choice([[], ["serial % 2 = 0"], ["serial > 20"]])]
    return f"SELECT count(*), sum(serial) FROM ({inner}) f{' WHERE ' if tests else ''}{' AND '.join(tests)}"


def distinct_on(shape: str, predicates: Predicates, dimensions: list[Dimension]) -> Query:
    rng, source = predicates.rng, Source(predicates, dimensions)
    ordering = Ordering(source, [1, 1, 1, 2], [0, 1, 1, 1, 1, 2])
    start = f"SELECT DISTINCT ON ({', '.join(ordering.keys)})"
    terms = [*(" ".join([key, *direction(rng)]) for key in ordering.keys), *ordering.order]
    is_ordered = bool(ordering.order) or rng.random() < 0.5
    end = ordering.rows + (f" ORDER BY {', '.join(terms)}" if is_ordered else "")
    if not ordering.has_ties and rng.random() < 0.25:
        query = Query(shape, _summary(source, f"{start} id AS serial {end}"))
        return source.finish(query, ordering.feature, "aggregated")
    limit = " LIMIT 5" if is_ordered and rng.random() < 0.15 else ""
    query = Query(shape, f"{start} {ordering.outputs} {end}{limit}", alternatives=ordering.alternatives(is_ordered))
    return source.finish(query, ordering.feature)


def ranked(shape: str, predicates: Predicates, dimensions: list[Dimension]) -> Query:
    rng, source = predicates.rng, Source(predicates, dimensions)
    ordering = Ordering(source, [0, 1, 1, 1, 1, 2], [1, 1, 1, 2])
    function = rng.choice(["row_number", "row_number", "rank", "dense_rank"])
    clauses = (("PARTITION BY", ordering.keys), ("ORDER BY", ordering.order))
    window = " ".join(f"{words} {', '.join(terms)}" for words, terms in clauses if terms)
    end = f"{function}() OVER ({window}) AS n {ordering.rows}"
    count = predicates.operands.write(rng.choice(["0", "1", "2", "2", "3", "3", "5", "40"]), "integer")
    test = rng.choice(RANK_FILTERS).format(count)
    if not (ordering.has_ties and function == "row_number") and rng.random() < 0.25:
        query = Query(shape, _summary(source, f"SELECT id AS serial, {end}", test))
        return source.finish(query, function, ordering.feature, "aggregated")
    sql = f"SELECT {ordering.names}{rng.choice(['', ', n'])} FROM (SELECT {ordering.outputs}, {end}) f WHERE {test}"
    query = Query(shape, sql, alternatives=ordering.alternatives(is_ordered=False))
    return source.finish(query, function, ordering.feature)
