"""Queries that join `t` to up to four small tables."""

from tests.generator.aggregates import Aggregates, Call
from tests.generator.clauses import grouped, maybe_condition, where
from tests.generator.literals import array_text, quote
from tests.generator.predicates import COMPARISONS, Predicates
from tests.generator.query import Query
from tests.generator.sides import Side
from tests.support.plans import AGGREGATE
from tests.support.pushdown import device_joins

# The last two must stay with PostgreSQL, or at least keep their own meaning of NULL.
FORMS = {"inner": 12, "IN": 3, "EXISTS": 3, "NOT EXISTS": 3, "NOT IN": 0.3, "LEFT JOIN": 0.3}


class Star:
    """The FROM and WHERE of one query. `visible` are the sides whose columns the rest of it can name."""

    def __init__(self, predicates: Predicates, sides: list[Side], forms: dict[str, float]) -> None:
        self.predicates = predicates
        self.rng = rng = predicates.rng
        self.visible: list[Side] = []
        self.features: set[str] = set()
        self._joins: list[str] = []
        self.conditions = maybe_condition(predicates, 0.4)
        chosen = rng.sample(sides, rng.choices([1, 2, 3, 4, 5], [10, 5, 3, 2, 0.2])[0])
        for side in chosen:
            self._join(side, *rng.choices(list(forms), list(forms.values())))
        if len(chosen) <= 4:
            self.features.add(f"{len(chosen)} of 4 sides")
        if self.visible and rng.random() < 0.25:
            self.features.add("mixed OR")
            self.conditions.append(" OR ".join(self._mixed_branch() for _ in range(rng.randint(2, 3))))

    def source(self) -> str:
        return f"FROM t{''.join(self._joins)}{where(self.predicates, *self.conditions)}"

    def on_a_side(self) -> Predicates:
        return self.predicates.over(self.rng.choice(self.visible).columns)

    def _join(self, side: Side, form: str) -> None:
        ends = [side.foreign_key.ref, side.key.name]
        equality = " = ".join(self.rng.sample(ends, 2))
        own = [f"({self.predicates.over(side.columns).tree(self.rng.choice([0, 0, 1]))})"]
        own = own if self.rng.random() < 0.5 else []
        match form:
            case "inner" | "LEFT JOIN":
                self._joins.append(f" {form.replace('inner', 'JOIN')} {side.name} ON {' AND '.join([equality, *own])}")
                self.visible.append(side)
            case "IN" | "NOT IN":
                rows = f"SELECT {side.key.name} FROM {' WHERE '.join([side.name, *own])}"
                self.conditions.append(f"{side.foreign_key.ref} {form} ({rows})")
            case _:
                self.conditions.append(f"{form} (SELECT FROM {side.name} WHERE {' AND '.join([equality, *own])})")
        if FORMS[form] >= 1:
            self.features.add(form)
        if side.foreign_key.kind.family == "text" or side.foreign_key.kind.base == "date":
            self.features.add(f"{side.foreign_key.kind.family} key")

    def _mixed_branch(self) -> str:
        return f"(({self.on_a_side().tree(0)}) AND ({self.predicates.tree(0)}))"


def _measure(star: Star, aggregates: Aggregates) -> Call:
    roll = star.rng.random()
    if roll < 0.08:
        columns = [*star.predicates.columns, *(column for side in star.visible for column in side.columns)]
        return Call("count", f"DISTINCT {star.rng.choice(columns).ref}")
    if not star.visible or roll < 0.6:
        return aggregates.call()
    if roll < 0.65:
        columns = [*aggregates.exact, *star.rng.choice(star.visible).columns]
        return Aggregates(star.predicates.over(columns)).call()
    if roll < 0.7:
        return Aggregates(star.on_a_side()).call()
    star.features.add("side in CASE")
    test, amount = star.on_a_side().tree(0), star.rng.choice(aggregates.exact).ref
    return star.rng.choice([Call("sum", f"CASE WHEN {test} THEN {amount} ELSE 0 END"), Call("count", "*", test)])


def star_aggregate(predicates: Predicates, sides: list[Side]) -> Query:
    rng, star, aggregates = predicates.rng, Star(predicates, sides, FORMS), Aggregates(predicates)
    keys = aggregates.keys()[:1]
    if rng.random() < 0.1:
        keys.append(str(predicates.expressions.infallible(rng.choice(predicates.columns))))
    for side in star.visible:
        if rng.random() < 0.5:
            star.features.add("side in GROUP BY")
            column = rng.choice(side.columns)
            keys.append(str(predicates.expressions.infallible(column)) if rng.random() < 0.1 else column.ref)
    implied = []
    for side in star.visible:
        if side.has_primary_key and rng.random() < 0.15:
            star.features.add("by primary key")
            implied.append(rng.choice(side.attributes).ref)
            keys += [side.key.ref, implied[-1]]
    calls = [_measure(star, aggregates) for _ in range(rng.randint(1, 2))]
    query = grouped("star", predicates, keys, calls, star.source(), implied)
    query.on_device = lambda plan: plan.all(AGGREGATE) and device_joins(plan)
    query.features = star.features
    return query


def star_rescan(predicates: Predicates, sides: list[Side]) -> Query:
    """The outer row's value filters the facts or a side."""
    rng, star = predicates.rng, Star(predicates, sides, FORMS)
    column = rng.choice(rng.choice([predicates.columns, *(side.columns for side in star.visible)]))
    star.conditions.append(f"{column.ref} {rng.choice(COMPARISONS)} o.x")
    values = quote(array_text(predicates.operands.own_value(column) for _ in range(3)))
    inner = f"SELECT {rng.choice(['id', 'count(*), sum(id)'])} {star.source()}"
    outer = f"unnest({values}::{column.kind.base}[]) WITH ORDINALITY o(x, n)"
    return Query("star rescan", f"SELECT o.n, i.* FROM {outer}, LATERAL ({inner} OFFSET 0) i", device_joins)


def star_scan(predicates: Predicates, sides: list[Side]) -> Query:
    rng, star = predicates.rng, Star(predicates, sides, {**FORMS, "inner": 3})
    outputs = [rng.choice(["id", "id", "t.*"])]
    outputs += [rng.choice(side.columns).ref for side in star.visible if rng.random() < 0.3]
    sql = f"SELECT {', '.join(outputs)} {star.source()}"
    return Query("star scan", sql, device_joins, features=star.features & FORMS.keys())
