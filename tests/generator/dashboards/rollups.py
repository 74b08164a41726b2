"""ROLLUP, CUBE and GROUPING SETS."""

from random import Random

from tests.generator.dashboards.measures import Measures
from tests.generator.dashboards.sources import Source
from tests.generator.dashboards.time_buckets import time_bucket
from tests.generator.data.dimensions import Dimension
from tests.generator.data.kinds import has_one_spelling
from tests.generator.data.tables import MANY_GROUPS
from tests.generator.sql.aggregates import Aggregates, Call
from tests.generator.sql.predicates import COMPARISONS, Predicates
from tests.generator.sql.query import Query


def _sets(rng: Random, keys: list[str], features: set[str]) -> str:
    """An element of GROUP BY in which every key occurs."""
    form = rng.choice(["ROLLUP", "CUBE", "GROUPING SETS"])
    features.add(form)
    if form != "GROUPING SETS":
        parts = [f"({keys[0]}, {keys[1]})", *keys[2:]] if len(keys) > 1 and rng.random() < 0.15 else keys
        return f"{form} ({', '.join(parts)})"
    sets = [rng.sample(keys, rng.randint(0, len(keys))) for _ in range(rng.randint(1, 3))]
    sets += [[key] for key in keys if not any(key in chosen for chosen in sets)]
    if rng.random() < 0.25:
        sets.append(rng.choice(sets))
    if [] in sets:
        features.add("empty set")
    if len({frozenset(chosen) for chosen in sets}) < len(sets):
        features.add("repeated set")
    written = [f"({', '.join(chosen)})" for chosen in sets]
    written += [f"ROLLUP ({rng.choice(keys)})"] if rng.random() < 0.1 else []
    rng.shuffle(written)
    return f"GROUPING SETS ({', '.join(written)})"


def _group_by(rng: Random, keys: list[str], features: set[str]) -> str:
    elements = []
    if len(keys) > 1 and rng.random() < 0.3:
        elements.append(rng.choice([keys[0], keys[0], f"ROLLUP ({keys[0]})"]))
        keys = keys[1:]
    elements.append(_sets(rng, keys, features))
    return f"GROUP BY {'DISTINCT ' if rng.random() < 0.07 else ''}{', '.join(elements)}"


def _having(rng: Random, keys: list[str]) -> str:
    key = rng.choice(keys)
    tests = [f"count(*) {rng.choice(COMPARISONS)} {rng.randint(0, 3)}", f"sum(id) > {rng.choice([10, 1000])}"]
    tests += [f"grouping({key}) = {rng.randint(0, 1)}", f"{key} IS {rng.choice(['', 'NOT '])}NULL"]
    return rng.choice([" AND ", " OR "]).join(rng.sample(tests, rng.choice([1, 1, 2])))


def grouping_sets(shape: str, predicates: Predicates, dimensions: list[Dimension]) -> Query:
    """Without grouping(), a total looks like the group of NULL, so then every value has exactly one spelling."""
    rng, source = predicates.rng, Source(predicates, dimensions)
    measures, features = Measures(source), set()
    is_labelled = rng.random() < 0.7
    columns = [column for column in source.columns if is_labelled or has_one_spelling(column.kind)]
    count = rng.choice([1, 2, 2] if predicates.table.size >= MANY_GROUPS else [1, 2, 2, 2, 3, 3, 4])
    keys = [c.ref for c in rng.choices(columns, [4 if len(c.values) < 40 else 1 for c in columns], k=count)]
    if rng.random() < 0.3:
        bucket = time_bucket(source)
        keys[0] = measures.inputs.small().ref if bucket.fallible or rng.random() < 0.4 else str(bucket)
    keys = list(dict.fromkeys(keys))

    writers = [measures.simple, Aggregates(source.predicates).call, measures.any]
    calls = [write() for write in rng.choices(writers, [3, 3, 1] if is_labelled else [1, 0, 0], k=rng.randint(1, 3))]
    if any("DISTINCT" in str(call).partition(" FILTER ")[0] for call in calls):
        features.add("DISTINCT aggregate")
    if is_labelled:
        features.add("grouping()")
        arguments = rng.choice([keys, [", ".join(rng.sample(keys, len(keys)))]])
        calls += [Call("grouping", argument) for argument in arguments]

    rows = f"{source.rows()} {_group_by(rng, keys, features)}"
    if rng.random() < 0.3:
        features.add("HAVING")
        rows += f" HAVING {_having(rng, keys)}"
    query = Query(shape, f"SELECT {', '.join([*keys, *map(str, calls)])} {rows}", keys=keys, calls=calls, source=rows)
    if rng.random() < 0.25:
        # Before version 18, PostgreSQL does not sort by a key that WHERE equates with a constant, though totals differ.
        query.order = f"ORDER BY grouping({', '.join(keys)}), count(*) DESC"
        query.sql += f" {query.order}"
    return source.finish(query, *features)
