"""The index has the values of dead and hidden rows, which must never reach an operator that may raise or leak."""

import pytest

from tests.support.extensions import require_extension
from tests.support.oracle import check_aggregate, check_answer, check_error, check_scan
from tests.support.plans import SCAN
from tests.support.session import Session
from tests.support.tables import check_index

QUERIES = [
    "SELECT id FROM t WHERE id > 0 AND v = {value}",
    "SELECT id FROM t WHERE id > 0 AND v < {value}",
    "SELECT id FROM t WHERE id > 0 AND v = w",
    "SELECT count(*) FROM t WHERE id > 0 GROUP BY v",
    "SELECT count(DISTINCT v) FROM t WHERE id > 0",
    "SELECT id FROM t WHERE id > 0 ORDER BY v, id LIMIT 2",
]


def create_touchy_type(db: Session, family: str = "") -> None:
    """A base type whose operators are a user's functions, and raise for 13."""
    db.run("""
        CREATE TYPE touchy;
        CREATE FUNCTION touchy_in(cstring) RETURNS touchy STRICT IMMUTABLE LANGUAGE internal AS 'int4in';
        CREATE FUNCTION touchy_out(touchy) RETURNS cstring STRICT IMMUTABLE LANGUAGE internal AS 'int4out';
        CREATE TYPE touchy (INPUT = touchy_in, OUTPUT = touchy_out, LIKE = int4);
        CREATE FUNCTION compare(a touchy, b touchy) RETURNS int STRICT IMMUTABLE LANGUAGE plpgsql AS $$
            BEGIN
                IF '13' IN (a::text, b::text) THEN RAISE 'saw 13'; END IF;
                RETURN btint4cmp(a::text::int, b::text::int);
            END $$""")
    members = ""
    for strategy, symbol in enumerate(["<", "<=", "=", ">=", ">"], 1):
        db.run(f"""
            CREATE FUNCTION holds{strategy}(touchy, touchy) RETURNS bool STRICT IMMUTABLE LANGUAGE plpgsql
                AS 'BEGIN RETURN scratch.compare($1, $2) {symbol} 0; END';
            CREATE OPERATOR {symbol} (LEFTARG = touchy, RIGHTARG = touchy, FUNCTION = holds{strategy})""")
        members += f"OPERATOR {strategy} {symbol}, "
    db.run(f"""
        CREATE OPERATOR CLASS touchy_ops DEFAULT FOR TYPE touchy USING btree {family}
            AS {members} FUNCTION 1 compare(touchy, touchy);
        CREATE TYPE holder AS (part touchy);
        CREATE TYPE touchyrange AS RANGE (subtype = touchy)""")


@pytest.mark.parametrize(
    ("name", "spelling"), [("touchy", "%s"), ("touchy[]", "{%s}"), ("holder", "(%s)"), ("touchyrange", "[%s,)")]
)
def test_a_users_function_never_sees_a_dead_row(db: Session, name: str, spelling: str) -> None:
    create_touchy_type(db)
    db.run(f"""
        CREATE TABLE t AS SELECT g AS id, v, v AS w
        FROM generate_series(1, 20) g, CAST(format('{spelling}', g) AS {name}) v;
        CREATE INDEX ON t USING opencl (id, v, w);
        DELETE FROM t WHERE id = 13""")
    for sql in QUERIES:
        check_scan(db, sql.format(value=f"'{spelling % 5}'::{name}"))
    if name == "touchy[]":
        check_scan(db, "SELECT id FROM t WHERE id > 0 AND v && '{5}'")
        check_scan(db, "SELECT min(v) FROM t WHERE id > 0")


def test_a_built_in_family_does_not_vouch_for_a_users_class(db: Session) -> None:
    create_touchy_type(db, "FAMILY integer_ops")
    db.run("""
        CREATE TABLE t (id, v) AS VALUES (1, '1'::touchy), (2, '13'), (3, '3');
        CREATE INDEX ON t USING opencl (id, v);
        DELETE FROM t WHERE id = 2""")
    check_scan(db, "SELECT id FROM t WHERE id > 0 ORDER BY v LIMIT 1")


def test_the_index_outlives_an_operator_class(db: Session) -> None:
    create_touchy_type(db)
    db.run("""
        CREATE TABLE t (id int, v touchy);
        CREATE INDEX t_cl ON t USING opencl (id, v);
        DROP OPERATOR CLASS touchy_ops USING btree CASCADE;
        INSERT INTO t VALUES (1, '1'), (2, '13')""")
    db.run("VACUUM t")
    check_index(db, "t_cl")
    check_scan(db, "SELECT * FROM t WHERE id > 1")


def test_an_array_without_an_order(db: Session) -> None:
    db.run("""
        CREATE TABLE t (id, v) AS VALUES (1, '{1}'::xid[]), (2, '{2}'), (3, NULL);
        CREATE INDEX ON t USING opencl (id, v)""")
    check_error(db, "SELECT id FROM t WHERE v < '{2}'", "42883")
    check_error(db, "SELECT min(v) FROM t", "42883")
    db.run("DELETE FROM t WHERE id < 3")
    check_scan(db, "SELECT id FROM t WHERE id > 0 AND v < '{2}'")
    check_answer(db, "SELECT min(v) FROM t")


@pytest.fixture
def pairs(db: Session) -> None:
    db.run("""
        CREATE TYPE pair AS (a int, b text);
        CREATE TABLE t AS SELECT g AS id, (g % 5, g % 2)::pair AS v, (9, g)::pair AS w FROM generate_series(1, 99) g;
        CREATE INDEX t_cl ON t USING opencl (id, v, w)""")


@pytest.mark.usefixtures("pairs")
def test_old_and_new_images_of_an_altered_type_are_equal(db: Session) -> None:
    db.run_each(
        "ALTER TYPE pair DROP ATTRIBUTE b, ADD ATTRIBUTE c date",
        "INSERT INTO t SELECT 100 + g, (g % 5, NULL)::pair FROM generate_series(1, 20) g",
        "VACUUM t",
    )
    check_aggregate(db, "SELECT v, count(*) FROM t GROUP BY v")
    check_answer(db, "SELECT count(*) FROM t WHERE v = '(1,)'::pair")
    assert check_scan(db, "SELECT id, v FROM t WHERE id > 90").one(SCAN)["Rows Read from Index"] > 0
    check_index(db, "t_cl")


@pytest.mark.usefixtures("pairs")
def test_a_type_loses_its_equality_under_a_prepared_statement(db: Session) -> None:
    db.run("SET plan_cache_mode = force_generic_plan; PREPARE groups AS SELECT count(*) FROM t GROUP BY v")
    check_aggregate(db, "EXECUTE groups")
    db.run("ALTER TYPE pair ADD ATTRIBUTE c json")
    assert db.error("EXECUTE groups").sqlstate == "42883"
    db.run("REINDEX TABLE t")
    check_scan(db, "SELECT id FROM t WHERE id > 0 AND v = '(7,1,)'::pair")


@pytest.mark.usefixtures("pairs")
def test_a_dead_value_with_a_field_that_was_rolled_back_is_never_read(db: Session) -> None:
    """Read as text, that number would be a length of 500 MB."""
    db.run_each(
        """BEGIN; ALTER TYPE pair ADD ATTRIBUTE c int;
           INSERT INTO t VALUES (100, (1, '1', 2000000000), (1, '1', 2000000000)); ROLLBACK""",
        "ALTER TYPE pair ADD ATTRIBUTE c text",
    )
    for condition in ["v IN ('(1,1,a)'::pair, '(1,1,)'::pair)", "v = w", "v > '(1,1,a)'::pair", "v::text LIKE '(1%'"]:
        check_scan(db, f"SELECT id, v FROM t WHERE id > 0 AND {condition}")
    check_answer(db, "SELECT v FROM t ORDER BY v LIMIT 30")
    check_aggregate(db, "SELECT v, count(DISTINCT w) FROM t GROUP BY v ORDER BY v")


@pytest.mark.usefixtures("pairs")
@pytest.mark.parametrize("key", ["(t)", "(ROW(id, 'b')::pair)", "cl_columns(id, ROW(id, 'b')::pair)", "(ARRAY[v])"])
def test_a_composite_expression_is_refused(db: Session, key: str) -> None:
    report = db.error(f"CREATE INDEX ON t USING opencl ({key})")
    assert (report.sqlstate, report.message.endswith("of a composite type")) == ("0A000", True)
    db.run("CREATE INDEX ON t USING opencl (cl_columns(id, v, (w).a))")


def test_an_error_for_a_dead_value_is_not_raised(db: Session) -> None:
    db.run("""
        CREATE TABLE t (id, doc) AS VALUES (1, jsonb '1'), (2, '"two"'), (3, '3');
        CREATE INDEX ON t USING opencl (id, doc)""")
    check_error(db, "SELECT count(*) FROM t WHERE doc::int > 1", "22023")
    db.run("DELETE FROM t WHERE id = 2")
    check_aggregate(db, "SELECT count(*) FROM t WHERE doc::int > 1")


def test_row_security_admits_only_leakproof_operators(db: Session) -> None:
    require_extension(db, "citext")
    db.run("""
        CREATE TABLE t AS SELECT g AS id, inet '10.0.0.0' + g % 9 AS address, to_jsonb(g % 9) AS doc,
            (g % 9)::text::citext AS word FROM generate_series(1, 99) g;
        CREATE INDEX ON t USING opencl (id, address, doc, word);
        ALTER TABLE t ENABLE ROW LEVEL SECURITY;
        CREATE POLICY low ON t USING (id < 50);
        GRANT SELECT ON t TO alice;
        SET ROLE alice""")
    assert check_scan(db, "SELECT id FROM t WHERE address = '10.0.0.3'").decided_on_device()
    for condition in ["doc = '3'", "doc @> '3'", "doc::int = 3", "word = '3'", "word LIKE '3'", "address << '10/8'"]:
        node = check_scan(db, f"SELECT id FROM t WHERE {condition}").one(SCAN)
        assert node["Device Cond"] == "(id < 50)"
    check_aggregate(db, "SELECT doc, word, count(*) FROM t GROUP BY 1, 2")
