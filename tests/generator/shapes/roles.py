"""Queries by a role that lacks a privilege, or that row security applies to.

Each role is created in the query's own transaction, which is rolled back, so nothing of it outlasts the query.
"""

from tests.generator.data.dimensions import Dimension
from tests.generator.data.literals import quote
from tests.generator.data.operands import Operands
from tests.generator.sql.aggregates import Aggregates
from tests.generator.sql.clauses import maybe_condition, where
from tests.generator.sql.deterministic import Selects
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Query
from tests.support.plans import Plan

# For each type, how the names of its comparison functions begin.
PREFIXES = {
    "smallint": "int2",
    "integer": "int4",
    "bigint": "int8",
    "real": "float4",
    "double precision": "float8",
    "boolean": "bool",
    "bpchar": "bpchar",
    "bytea": "bytea",
    "name": "name",
    "inet": "network_",
    "numrange": "range_",
    "varchar": "text_",
    "money": "cash_",
    "mood": "enum_",
    "oid": "oid",
}
OPERATORS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
# Functions of id, and an expression that calls each.
FUNCTIONS = {
    "int4pl": "id + 1",
    "int4mul": "id * 2",
    "int4div": "id / 9",
    "abs(int)": "abs(id)",
    "int8(int)": "id::int8",
}
# An aggregate's owner, not its caller, needs the privilege on a transition function such as int4_sum.
AGGREGATES = {
    "sum(int)": "sum(id)",
    "avg(int)": "avg(id)",
    "max(int)": "max(id)",
    "count()": "count(*)",
    'count("any")': "count(DISTINCT id)",
    "int4_sum": "sum(id)",
}


def _privileges(predicates: Predicates, dimensions: list[Dimension], role: str) -> tuple[list[str], str]:
    """The role may read all but one table or column. It needs no privilege on a partition."""
    rng = predicates.rng
    columns = [column.name for column in predicates.columns]
    columns.remove(rng.choice(columns))
    tables = [dimension.name for dimension in rng.sample(dimensions, len(dimensions) - 1)]
    grants = [f"GRANT SELECT ON {', '.join(tables)} TO {role}"]
    if rng.random() < 0.9:
        grants.append(f"GRANT SELECT {rng.choice(['', '(' + ', '.join(columns) + ')'])} ON t TO {role}")
    return grants, str(Selects(predicates, dimensions).any())


def _policies(predicates: Predicates, dimensions: list[Dimension], role: str) -> tuple[list[str], str]:
    rng = predicates.rng
    constant = Predicates(predicates.table, Operands(rng, prepared=False))
    setup = [
        f"GRANT SELECT ON t, {', '.join(dimension.name for dimension in dimensions)} TO {role}",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        f"CREATE POLICY shown ON t TO {role} USING ({constant.tree(rng.randint(0, 1))})",
    ]
    conditions = []
    if rng.random() < 0.4:
        # The query's condition would raise an error on exactly the rows that this policy hides.
        setup.append("CREATE POLICY hidden ON t AS RESTRICTIVE USING (id % 3 > 0)")
        conditions.append(rng.choice(["10 / (id % 3) > 5", "CASE WHEN id % 3 = 0 THEN refuse(id) END IS NULL"]))
    if rng.random() < 0.4:
        dimensions = [rng.choice(dimensions)]
        setup.append(f"ALTER TABLE {dimensions[0].name} ENABLE ROW LEVEL SECURITY")
        setup.append(
            f"CREATE POLICY shown ON {dimensions[0].name} USING ({constant.over(dimensions[0].columns).tree(0)})"
        )
    return setup, str(Selects(predicates, dimensions).any(*conditions))


def _revoked(predicates: Predicates, dimensions: list[Dimension], role: str) -> tuple[list[str], str]:
    """There is no join, since the functions that one calls depend on its method."""
    rng = predicates.rng
    column, symbol = rng.choice(predicates.columns), rng.choice(list(OPERATORS))
    comparison = PREFIXES.get(column.kind.base, f"{column.kind.base}_") + OPERATORS[symbol]
    test = f"{column.ref} {symbol} {predicates.operands.same_type(column)}"
    function, aggregate = rng.choice(list(FUNCTIONS)), rng.choice(list(AGGREGATES))
    value = FUNCTIONS[function]

    def source(*conditions: str) -> str:
        return f"FROM t{where(predicates, *conditions, *maybe_condition(predicates, 0.3))}"

    revoked, sql = rng.choice(
        [
            (comparison, f"SELECT {rng.choice(['id', 'count(*)'])} {source(test)}"),
            (comparison, f"SELECT count(*) FILTER (WHERE {test}) {source()}"),
            (function, f"SELECT {rng.choice(['id', 'count(*)'])} {source(f'{value} > 5')}"),
            (
                function,
                rng.choice([f"SELECT max({value}) {source()}", f"SELECT {value}, count(*) {source()} GROUP BY 1"]),
            ),
            (aggregate, f"SELECT {AGGREGATES[aggregate]} {source()}"),
            (aggregate, f"SELECT id % 3, {AGGREGATES[aggregate]} {source()} GROUP BY 1"),
            ("int4eq", f"SELECT id % 3, count(*) {source()} GROUP BY 1"),
        ]
    )
    setup = [f"GRANT SELECT ON t TO {role}", f"REVOKE EXECUTE ON FUNCTION pg_catalog.{revoked} FROM PUBLIC"]
    if rng.random() < 0.3:
        setup.append(f"GRANT EXECUTE ON FUNCTION pg_catalog.{revoked} TO {role}")
    return setup, sql


def _any_revoked(predicates: Predicates, dimensions: list[Dimension], role: str) -> tuple[list[str], str]:
    """The role may not execute one of the functions that a random query calls."""
    rng = predicates.rng
    predicates.operands.prepared = False
    if rng.random() < 0.4:
        sql = str(Selects(predicates, []).any())
    else:
        # Neither the key nor the aggregate is shown, since each may have several right spellings.
        key = predicates.expressions.infallible(rng.choice(predicates.columns))
        source = f"FROM t{where(predicates, *maybe_condition(predicates, 0.6))}"
        sql = f"SELECT count(*), {Aggregates(predicates).call()} IS NULL {source} GROUP BY {key}"
    # No partial index evaluates the condition that its predicate implies.
    spared = "{int4mod, int4ne}" if predicates.table.index_predicate else "{}"
    return [f"GRANT SELECT ON t TO {role}", f"SELECT revoke_one({quote(sql)}, {rng.randrange(1000)}, '{spared}')"], sql


WRITERS = {"privileges": _privileges, "policies": _policies, "EXECUTE": _revoked, "any EXECUTE": _any_revoked}


def _new_role(predicates: Predicates) -> str:
    return f"opencl_generator_{predicates.rng.getrandbits(64):016x}"


def tenant(predicates: Predicates, dimensions: list[Dimension], hides_thirds: bool) -> list[str]:
    """Returns statements that switch to a role which sees only one tenant's rows of `t`.

    With `hides_thirds`, a second policy also hides each row whose id is divisible by 3.
    """
    rng, role = predicates.rng, _new_role(predicates)
    constant = Predicates(predicates.table, Operands(rng, prepared=False))
    column = min(rng.sample(predicates.columns, 3), key=lambda column: len(column.values))
    setting = rng.choice(["current_setting('app.tenant')::{}", "(SELECT current_setting('app.tenant')::{})"])
    owned = f"{column.ref} {rng.choice(['=', '=', '<>'])} {setting.format(column.kind.base)}"
    return [
        f"CREATE ROLE {role}",
        f"GRANT SELECT ON t, {', '.join(dimension.name for dimension in dimensions)} TO {role}",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        f"CREATE POLICY shown ON t USING ({owned if rng.random() < 0.7 else constant.tree(0)})",
        *(["CREATE POLICY hidden ON t AS RESTRICTIVE USING (id % 3 > 0)"] if hides_thirds else []),
        f"SET LOCAL app.tenant = {quote(rng.choice(column.values))}",
        f"SET LOCAL ROLE {role}",
    ]


def as_role(predicates: Predicates, dimensions: list[Dimension]) -> Query:
    rng, role = predicates.rng, _new_role(predicates)
    [feature] = rng.choices(list(WRITERS), [1, 2, 1, 2])
    setup, sql = WRITERS[feature](predicates, dimensions, role)
    setup = [f"CREATE ROLE {role}", *setup, f"SET LOCAL ROLE {role}"]
    return Query("role", sql, Plan.uses_device, features={feature}, setup=setup, raises=("42501",))
