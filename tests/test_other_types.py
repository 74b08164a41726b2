"""Any type with an equality is a dictionary of its binary images."""

from dataclasses import dataclass

import pytest

from tests.generator.data.literals import quote
from tests.support.extensions import require_extension
from tests.support.oracle import check_aggregate, check_answer, check_join, check_scan, expected
from tests.support.plans import AGGREGATE, SCAN, explain
from tests.support.pushdown import device_limits, operator_names
from tests.support.session import Session
from tests.support.tables import check_index

DEFINITIONS = """
    CREATE TYPE pair AS (n numeric, s text);
    CREATE TYPE floatrange AS RANGE (subtype = float8);
    CREATE DOMAIN address AS inet CHECK (masklen(VALUE) > 4);
    CREATE DOMAIN tags AS text[]"""


@dataclass(frozen=True)
class Sample:
    """Unless a type is `bytewise`, its first two values may be equal, and spelled differently."""

    name: str
    values: str
    bytewise: bool = False
    ordered: bool = True
    extension: str = ""

    @property
    def is_compared(self) -> bool:
        """No function may read the dead values of a composite type."""
        return not self.name.startswith("pair")

    def literals(self) -> list[str]:
        return [f"{quote(value)}::{self.name}" for value in self.values.split("|")]


SAMPLES = [
    Sample("bytea", r"\x00|\x|\x0020|\x20|\xff01|\x7f", bytewise=True),
    Sample("inet", "10.0.0.1|10.0.0.1/8|10.0.0.0/8|::1|::ffff:10.0.0.1|9.0.0.0/30", bytewise=True),
    Sample("cidr", "10.0.0.0/8|10.0.0.0/9|::/0|192.168.1.0/24", bytewise=True),
    Sample("address", "10.0.0.1|10.0.0.1/8|::1|9.0.0.0/30", bytewise=True),
    Sample("macaddr", "08:00:2b:01:02:03|ff:00:00:00:00:20|00:00:00:00:00:00|80:00:00:00:00:01", bytewise=True),
    Sample("macaddr8", "08:00:2b:01:02:03:04:05|ff:00:00:00:00:00:00:20|00:00:00:00:00:00:00:00", bytewise=True),
    Sample("name", "a||a |B|é|" + "x" * 63, bytewise=True),
    Sample('"char"', r"a|| |\377|\200", bytewise=True),
    Sample("timetz", "12:00+00|13:00+01|00:00-12|24:00+15", bytewise=True),
    Sample("pg_lsn", "0/0|FFFFFFFF/FFFFFFFF|1/0|0/FF", bytewise=True),
    Sample("tid", "(0,1)|(65536,1)|(1,256)|(1,1)", bytewise=True),
    Sample("varbit", "0||00|1|101010101", bytewise=True),
    Sample("xid", "3|4294967295|0|2147483648", bytewise=True, ordered=False),
    Sample("xid[]", "{3}|{3,4}|{}|{NULL}", ordered=False),
    Sample("jsonb", '{"a": 1.0}|{"a": 1.00}|null|[]|"1"|1|[1, {"b": null}]'),
    Sample("integer[]", "{1,2}|[0:1]={1,2}|{}|{NULL}|{{1},{2}}|{-1}"),
    Sample("numeric[]", "{1.0,2}|{1,2.00}|{NaN}|{}"),
    Sample("float8[]", "{0,1}|{-0,1}|{NaN}|{NULL,1e300}"),
    Sample("tags", '{a,b}|{a}|{"",NULL}|{B}'),
    Sample("int4range", "[1,3)|[1,2]|empty|(,)|[5,)"),
    Sample("numrange", "[1.0,3)|[1,3.0)|empty|(1,3]"),
    Sample("floatrange", "[0,1)|[-0,1)|empty|(,5]"),
    Sample("int8multirange", "{[1,3),[5,6)}|{}|{(,)}|{[1,2]}"),
    Sample("pair", '(1.0,a)|(1.00,a)|(,)|(,a)|(2,"")'),
    Sample("pair[]", '{"(1.0,a)"}|{"(1,a)"}|{}|{NULL}'),
    Sample("tsvector", "a b|b a|a:1 b:2||c"),
    Sample("citext", "Abc|aBC|abd||É", extension="citext"),
    Sample("hstore", "a=>1,b=>2|b=>2,a=>1|a=>NULL|", extension="hstore"),
    Sample("ltree", "a.b|a|a.b.c|B|", extension="ltree"),
    Sample("seg", "1.0 .. 2|1 .. 2|3|5 .. 9", extension="seg"),
    Sample("cube", "(1,2),(3,4)|(3,4),(1,2)|(0)|(1,1)", extension="cube"),
    Sample("ean13", "4006381333931|9780393040029|0012345678905", extension="isn"),
]


@pytest.fixture(params=SAMPLES, ids=lambda sample: sample.name)
def sample(request: pytest.FixtureRequest, db: Session) -> Sample:
    """The table `t` has each value, and NULL, in a segment and in the tail."""
    chosen: Sample = request.param
    if chosen.extension:
        require_extension(db, chosen.extension)
    values = [*chosen.literals(), "NULL"]
    cases = " ".join(f"WHEN {number} THEN {value}" for number, value in enumerate(values))
    rows = f"SELECT g, CASE g % {len(values)} {cases} END, CASE g / 9 % {len(values)} {cases} END"
    db.run_each(
        f"""{DEFINITIONS};
            CREATE TABLE t (id int, v {chosen.name}, w {chosen.name});
            INSERT INTO t {rows} FROM generate_series(1, 400) g;
            CREATE INDEX t_cl ON t USING opencl (id, v, w);
            INSERT INTO t {rows} FROM generate_series(401, 440) g;
            DELETE FROM t WHERE id % 50 = 0""",
        "ANALYZE t",
    )
    return chosen


def test_conditions(db: Session, sample: Sample) -> None:
    first, second, *rest = sample.literals()
    conditions = ["v IS NULL", "v IS NOT NULL", "v = w", f"v IS DISTINCT FROM {first}"]
    conditions += [f"v IN ({first}, {rest[0]})", f"v NOT IN ({second}, {rest[-1]})"]
    for operator in ["=", "<>", "<", "<=", ">", ">="] if sample.ordered else ["=", "<>"]:
        if sample.name == "hstore" and operator not in ("=", "<>"):
            operator = f"#{operator}#"
        conditions += [f"v {operator} {first}", f"NOT {rest[0]} {operator} v"]
    for condition in conditions:
        plan = check_scan(db, f"SELECT id FROM t WHERE id > 3 AND ({condition})", may_skip=True)
        assert plan.decided_on_device() == (sample.is_compared or condition.endswith(" NULL")), condition


def test_groups(db: Session, sample: Sample) -> None:
    key = "v" if sample.bytewise else f"v = {sample.literals()[0]}"
    plan = check_aggregate(db, f"SELECT {key}, count(*), sum(id) FROM t GROUP BY v HAVING min(id) > 1")
    assert plan.one(AGGREGATE)["Rows Aggregated by PostgreSQL"] == 0
    assert ("Filter" in operator_names(plan.one(AGGREGATE))) == sample.bytewise
    check_aggregate(db, "SELECT count(*) FROM (SELECT DISTINCT v, w FROM t WHERE id > 3) pairs")
    if sample.ordered:
        check_aggregate(db, "SELECT id % 3, count(DISTINCT v) FROM t GROUP BY 1")
        sql = "SELECT sum(id) FROM t GROUP BY v ORDER BY v DESC LIMIT 3"
        check_aggregate(db, sql)
        assert db.answer(sql) == expected(db, sql)


def test_rows(db: Session, sample: Sample) -> None:
    db.run("VACUUM t")
    check_index(db, "t_cl")
    assert check_scan(db, "SELECT id, v, w FROM t WHERE id > 3").one(SCAN)["Rows Read from Index"] > 0
    if sample.ordered and sample.is_compared:
        for order in ("v, id", "v DESC NULLS LAST, w, id"):
            sql = f"SELECT id FROM t ORDER BY {order} LIMIT 70"
            assert device_limits(check_scan(db, sql))
            assert db.answer(sql) == expected(db, sql)


def test_a_join_uses_the_types_equality(db: Session, sample: Sample) -> None:
    first, _, third, *_ = sample.literals()
    db.run(f"CREATE TABLE side (v, n) AS VALUES ({first}, 1), ({third}, 2); ANALYZE side")
    sql = "SELECT n, count(*) FROM t JOIN side USING (v) GROUP BY n"
    if sample.is_compared:
        check_join(db, sql, "t", "side")
    else:
        check_answer(db, sql)


@pytest.mark.parametrize("column", ["address", "numbers", "position"])
def test_extremes(db: Session, column: str) -> None:
    db.run("""
        CREATE TABLE t AS SELECT g AS id, inet '10.0.0.0' + g * 7 % 300 AS address, ARRAY[g % 7, -g % 5] AS numbers,
            pg_lsn '0/0' + g % 300 AS position FROM generate_series(1, 600) g;
        CREATE INDEX ON t USING opencl (id, address, numbers, position)""")
    check_aggregate(db, f"SELECT id % 4, min({column}), max({column}) FROM t GROUP BY 1")


def test_equal_arrays_with_other_bytes_form_one_group(db: Session) -> None:
    db.run("""
        CREATE TABLE t (id, v) AS VALUES (1, '{1,2}'::int[]), (2, '{1,NULL}');
        UPDATE t SET v[2] = 2 WHERE id = 2;
        CREATE INDEX ON t USING opencl (id, v)""")
    assert db.value("SELECT count(DISTINCT pg_column_size(v)) FROM t") == 2
    check_aggregate(db, "SELECT v, count(*) FROM t GROUP BY v")
    check_scan(db, "SELECT id FROM t WHERE v = '{1,2}'")


@pytest.mark.parametrize(
    "value",
    [
        "convert_to(repeat(md5((g % 3)::text), g % 2 * 9000 + 1), 'UTF8')",
        "array_fill(g % 3, ARRAY[g % 2 * 9000 + 1])",
        "(SELECT jsonb_agg(md5((n + g % 3)::text)) FROM generate_series(0, g % 2 * 900) n)",
    ],
    ids=["bytea", "compressed array", "external jsonb"],
)
def test_long_values(db: Session, value: str) -> None:
    db.run(f"CREATE TABLE t AS SELECT g AS id, {value} AS v FROM generate_series(1, 60) g")
    db.run("CREATE INDEX t_cl ON t USING opencl (id, v); INSERT INTO t SELECT -id, v FROM t")
    for source in (1, 2):
        check_scan(db, f"SELECT id FROM t WHERE v = (SELECT v FROM t WHERE id = {source})")
    check_aggregate(db, "SELECT md5(v::text), count(*) FROM t GROUP BY v")
    check_index(db, "t_cl")


@pytest.mark.parametrize(
    "condition",
    [
        "address <<= '10.0.1.0/24'",
        "family(address) = 4 AND host(address) LIKE '%.1'",
        """doc @> '{"a": 1}'""",
        "doc ? 'b' OR doc ->> 'a' = '2'",
        "numbers && '{2,9}'",
        "3 = ANY (numbers) AND cardinality(numbers) = 2",
        "span @> 5 AND NOT span && '[9,11)'",
        "upper(span) > 7",
        "label LIKE 'n1%'",
        "label = 'n3'::text",
        "bytes LIKE '_1%'",
        "couple IS NULL",
        "class = 'pg_class'::regclass",
    ],
)
def test_other_operators(db: Session, condition: str) -> None:
    db.run("""
        CREATE TYPE pair AS (a int, b text);
        CREATE TABLE t AS SELECT g AS id, inet '10.0.0.0' + g AS address,
            convert_to(g::text, 'UTF8') AS bytes, (nullif(g % 3, 0), nullif('n', chr(110 + g % 2)))::pair AS couple,
            nullif(ARRAY[g % 7, g % 5], '{0,0}') AS numbers,
            jsonb_build_object(CASE WHEN g % 4 = 0 THEN 'b' ELSE 'a' END, g % 3) AS doc,
            int4range(g % 6, 6 + g % 7) AS span, ('n' || g % 20)::name AS label, (1259 + g % 2)::regclass AS class
        FROM generate_series(1, 600) g;
        CREATE INDEX ON t USING opencl (id, address, numbers, doc, span, label, class, bytes, couple)""")
    check_aggregate(db, f"SELECT count(*), sum(id) FROM t WHERE {condition}")
    check_aggregate(db, f"SELECT count(*), sum(id) FROM t WHERE NOT ({condition})")


def test_citext_keeps_its_own_meaning(db: Session) -> None:
    require_extension(db, "citext")
    db.run("""
        CREATE TABLE t AS SELECT g AS id, ('{Ab,aB,ab,ac,B}'::citext[])[g % 5 + 1] AS v FROM generate_series(1, 99) g;
        CREATE INDEX ON t USING opencl (id, v)""")
    for condition in ["v LIKE 'A%'", "v !~ 'b$'", "v::text = 'ab'", "v::text LIKE 'A%'", "v = ANY ('{AB,b}')"]:
        check_aggregate(db, f"SELECT count(*), sum(id) FROM t WHERE {condition}")
    check_aggregate(db, "SELECT v::text, count(*) FROM t GROUP BY 1")
    assert db.value("SELECT count(DISTINCT v) FROM t") == 3


def test_collations_reach_elements(db: Session) -> None:
    db.run("""
        CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE t AS SELECT g AS id, ARRAY[v] COLLATE caseless AS v, ARRAY[v] COLLATE "C" AS w
        FROM generate_series(1, 9) g, unnest('{a,A,B,c}'::text[]) v;
        CREATE INDEX ON t USING opencl (id, v, w)""")
    check_aggregate(db, "SELECT count(*) FROM t GROUP BY v")
    check_aggregate(db, "SELECT count(*) FROM t WHERE v = (SELECT v FROM t ORDER BY w LIMIT 1)")
    check_aggregate(db, 'SELECT count(*) FROM t WHERE v > (SELECT w FROM t ORDER BY w LIMIT 1) COLLATE "en-x-icu"')


def test_an_array_of_such_a_type_is_filtered(db: Session) -> None:
    assert db.value("SELECT cl_filter('{10.0.0.2,9.0.0.1,::1}'::inet[], '>', '10.0.0.0')::text") == "{10.0.0.2,::1}"
    require_extension(db, "citext")
    assert db.value("""SELECT cl_filter('{ä,B,c}'::citext[] COLLATE "en-x-icu", '<', 'b')::text""") == "{ä}"


def test_a_name_under_a_nondeterministic_collation(db: Session) -> None:
    """Its hash function ignores the collation."""
    db.run("""
        CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE t (v name, w name COLLATE caseless, many name[] COLLATE caseless);
        INSERT INTO t SELECT n, n, ARRAY[n] FROM generate_series(1, 300), unnest('{ab,AB,cd}'::name[]) n;
        CREATE INDEX ON t USING opencl (v, w, many)""")
    for sql, right in [
        ("SELECT count(*) FROM t WHERE v COLLATE caseless IN ('Ab', 'zz')", 600),
        ("SELECT count(*) FROM t WHERE v COLLATE caseless NOT IN ('Ab', 'zz')", 300),
        ("SELECT count(DISTINCT w) FROM t", 2),
        ("SELECT count(DISTINCT many) FROM t", 2),
    ]:
        check_answer(db, sql)
        assert db.value(sql) == right


def test_a_join_does_not_compare_a_whole_dictionary_for_each_row(db: Session) -> None:
    db.run_each(
        """CREATE TABLE t AS SELECT g AS id, to_jsonb('key ' || g) AS v FROM generate_series(1, 60000) g;
           CREATE INDEX t_cl ON t USING opencl (id, v);
           CREATE TABLE side AS SELECT v FROM t WHERE id <= 30""",
        "VACUUM ANALYZE t, side",
        "SELECT cl_prewarm('t_cl'); SET enable_seqscan = on",
    )
    assert explain(db, "SELECT id FROM side JOIN t USING (v)").all(SCAN) == []
