"""Queries with one expression that raises an error, behind a guard that may keep every row from it."""

from collections.abc import Callable

from tests.generator.data.dimensions import Dimension
from tests.generator.data.kinds import INTEGERS
from tests.generator.data.routines import REFUSED
from tests.generator.sql.clauses import maybe_condition, where
from tests.generator.sql.predicates import COMPARISONS, Predicates
from tests.generator.sql.query import Query
from tests.support.plans import Plan

# Division by zero and its kin, a subquery of two rows, a domain's constraint, and refuse().
RAISED = ("22", "21000", "23514", REFUSED)
# A parallel plan of PostgreSQL's own runs its InitPlans before any row needs them.
SERIAL = "SET LOCAL max_parallel_workers_per_gather = 0"
OF_THE_ROW = ["refuse(id)", "id::negative"]
CONDITIONS = ["WHERE", "AND", "OR", "CASE", "COALESCE", "FILTER", "HAVING", "join"]
CLAUSES = [*CONDITIONS, "argument", "key", "output", "subquery"]


def _failing(predicates: Predicates) -> str:
    """Writes an integer expression that raises the same error for every row."""
    rng, operands = predicates.rng, predicates.operands

    def hidden(value: str, type_name: str) -> str:
        """Hides a value from the planner, which would otherwise evaluate the expression itself."""
        return operands.parameter(value, type_name) if rng.random() < 0.7 else f"(SELECT '{value}'::{type_name})"

    writers: list[Callable[[], str]] = [
        lambda: "(SELECT 100 / count(*) FROM nothing)",
        lambda: "(SELECT generate_series(1, 2))",
        lambda: f"date_part('day', now() - {hidden(rng.choice(['infinity', '-infinity']), 'timestamptz')})::int",
        lambda: f"(100 / {hidden('0', 'integer')})",
        lambda: f"{hidden('1', 'integer')}::negative",
        lambda: f"refuse({hidden('1', 'integer')})",
        lambda: rng.choice(["refuse(1)", "(SELECT refuse(1))"]),
        lambda: rng.choice(OF_THE_ROW),
    ]
    return rng.choice(writers)()


def _never(predicates: Predicates) -> str:
    """A condition that is false for every row, though the planner cannot tell."""
    rng = predicates.rng
    if rng.random() < 0.15:
        return f"isfinite({predicates.operands.parameter('infinity', 'timestamptz')})"
    return rng.choice(["id < 0", "id % 7 > 7", "id + id = 1", "id > 1000000", "(SELECT count(*) FROM nothing) > 0"])


def guarded(predicates: Predicates, dimensions: list[Dimension]) -> Query:
    rng, failing = predicates.rng, _failing(predicates)
    clause = rng.choice(CLAUSES)
    # Which rows reach a join's conditions depends on its plan, so none may pass the guard.
    guard = f"({_never(predicates) if clause == 'join' or rng.random() < 0.65 else predicates.tree(0)})"
    subject = rng.choice([column.ref for column in predicates.columns if column.kind in INTEGERS])
    compared = f"{subject} {rng.choice(COMPARISONS)}"
    test = f"{compared} {failing}"
    others = where(predicates, *maybe_condition(predicates, 0.3)).removeprefix(" WHERE ") or "true"
    start = f"SELECT {rng.choice(['id', 'count(*), sum(id)'])} FROM t"
    amount = f"id {rng.choice('+*')} {failing}"

    def filtered(condition: str, guarded_condition: str = "") -> tuple[str, str]:
        """Also returns the query in which the condition is tested last, since an index may skip it for decided rows."""
        return (
            f"{start} WHERE {others} AND ({condition})",
            f"{start} WHERE CASE WHEN {others} THEN {guarded_condition or condition} END",
        )

    guarded_sql = ""
    match clause:
        case "WHERE":
            sql, guarded_sql = filtered(test)
        case "AND":
            condition = " AND ".join(rng.choice([(guard, test)] * 3 + [(test, guard)]))
            sql, guarded_sql = filtered(condition, f"CASE WHEN {guard} THEN {test} END")
        case "OR":
            condition = " OR ".join(rng.choice([(f"NOT {guard}", test)] * 3 + [(test, f"NOT {guard}")]))
            sql, guarded_sql = filtered(condition, f"CASE WHEN NOT {guard} THEN true ELSE {test} END")
        case "CASE":
            whole = f"CASE WHEN {guard} THEN {test} ELSE {predicates.tree(0)} END"
            sql, guarded_sql = filtered(rng.choice([whole, f"{compared} CASE WHEN {guard} THEN {failing} ELSE 3 END"]))
        case "COALESCE":
            first = rng.choice(["id", subject, predicates.operands.write("3", "integer"), "(SELECT 3)"])
            sql, guarded_sql = filtered(f"id {rng.choice(COMPARISONS)} coalesce({first}, {failing})")
        case "FILTER":
            template = "SELECT count(*), sum({}) FILTER (WHERE {}) FROM t WHERE"
            sql = f"{template.format(amount, guard)} {others}"
            if rng.random() < 0.4:
                sql = f"{template.format('id', f'{guard} AND {test}')} {others}"
                guarded_sql = f"{template.format('id', f'CASE WHEN {guard} THEN {test} END')} {others}"
        case "argument":
            behind_where = f"SELECT sum({amount}) FROM t WHERE {others} AND {guard}"
            in_case = f"SELECT sum(CASE WHEN {guard} THEN {amount} ELSE id END) FROM t WHERE {others}"
            sql = rng.choice([behind_where, in_case])
        case "key":
            key = rng.choice([failing, f"id % 3 + {failing}"])
            behind_where = f"SELECT {key}, count(*) FROM t WHERE {others} AND {guard}"
            in_case = f"SELECT CASE WHEN {guard} THEN {key} ELSE id % 3 END, count(*) FROM t WHERE {others}"
            sql = f"{rng.choice([behind_where, in_case])} GROUP BY 1"
        case "output":
            sql = f"SELECT id, {failing} FROM t WHERE {others} AND {guard}{rng.choice(['', ' GROUP BY id'])}"
        case "HAVING":
            having = f"count(*) > {rng.choice([0, 0, 1])} OR count(*) > {failing}"
            sql = f"SELECT id, count(*) FROM t WHERE {others} GROUP BY id HAVING {having}"
        case "subquery":
            # Its node is started, but never asked for a row.
            inner = f"SELECT count(*) FROM t WHERE {others} AND {test}"
            if failing not in OF_THE_ROW and rng.random() < 0.5:
                inner = f"SELECT id::bigint FROM t WHERE {others} ORDER BY t.id LIMIT {failing}"
            sql = f"SELECT CASE WHEN (SELECT count(*) FROM nothing) > 0 THEN ({inner}) END"
            guarded_sql = "SELECT NULL::bigint"
        case _:
            dimension = rng.choice(dimensions)
            arm = f"CASE WHEN {guard} THEN {rng.choice(['id', dimension.serial])} > {failing} ELSE true END"
            sql = f"{start} JOIN {dimension.name} ON {dimension.join_condition} AND {arm} WHERE {others}"
    query = Query("guarded", sql, Plan.uses_device, features={clause}, guarded_sql=guarded_sql)
    query.setup, query.raises = [SERIAL], RAISED
    return query
