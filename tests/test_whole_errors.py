"""An error that passes through the extension reaches the client as PostgreSQL raised it, in any encoding."""

from collections.abc import Iterator
from dataclasses import dataclass

import psycopg
import pytest

from tests.support.cluster import Cluster
from tests.support.joins import force_joins
from tests.support.oracle import PLAIN, on_device
from tests.support.plans import AGGREGATE, SCAN, analyze, explain
from tests.support.pushdown import device_joins, device_limits, joined_inputs
from tests.support.session import Session

# SQL_ASCII stores the client's bytes, which here are UTF-8.
WORDS = {"UTF8": "größe大阪", "LATIN1": "größe", "EUC_JP": "大阪", "SQL_ASCII": "größe大阪"}
FIELDS = (
    *("severity_nonlocalized", "sqlstate", "message_primary", "message_detail", "message_hint", "context"),
    *("schema_name", "table_name", "column_name", "datatype_name", "constraint_name"),
    *("internal_query", "internal_position", "source_file", "source_function"),
)

SCHEMA = """
    CREATE EXTENSION opencl_ext;
    CREATE TABLE facts AS SELECT g AS id, g % 5 AS k, g % 20 AS side, '{0}'::text AS w FROM generate_series(1, 3000) g;
    CREATE INDEX "{0}_cl" ON facts USING opencl (id, k, side, w);
    CREATE TABLE "{0}" AS SELECT g AS side, g AS "{0}" FROM generate_series(0, 19) g;
    ALTER TABLE "{0}" ADD PRIMARY KEY (side);
    CREATE DOMAIN "{0}_small" AS int CONSTRAINT "{0}_below" CHECK (VALUE < 0);
    CREATE FUNCTION refuse(int) RETURNS int LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
    BEGIN
        RAISE 'message {0} %', '%s' USING ERRCODE = 'ZZ123', DETAIL = 'detail {0}', HINT = 'hint {0}',
            SCHEMA = 'schema {0}', TABLE = 'table {0}', COLUMN = 'column {0}', DATATYPE = 'type {0}',
            CONSTRAINT = 'constraint {0}';
    END $$;
    CREATE FUNCTION "{0}"(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
        BEGIN RETURN public.refuse(n); END $$;
    CREATE FUNCTION misspelt(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS $$
        BEGIN RETURN n + "{0}"; END $$"""

# Each is an integer expression of an integer, with the SQLSTATE that it raises.
FAILURES = {
    "raised": ('public."{word}"({of})', "ZZ123"),
    "domain": ('({of})::public."{word}_small"::int', "23514"),
    "input": ("(({of})::text || '{word}')::int", "22P02"),
    "inner query": ("public.misspelt({of})", "42703"),
}

JOIN = 'facts JOIN "{word}" AS "{word}_alias" USING (side)'
QUERIES = {
    "scan's target": "SELECT {id} FROM facts WHERE k = 1 AND id = 6",
    "scan's filter": "SELECT id FROM facts WHERE k = 1 AND id = 6 AND {id} > 0",
    "aggregate's operand": "SELECT count(*) FROM facts WHERE id = {subquery}",
    "aggregate's target": "SELECT {count} FROM facts WHERE k = 1",
    "aggregate's having": "SELECT k FROM facts GROUP BY k HAVING {count} > 0",
    "join's side": f'SELECT count(*) FROM {JOIN} WHERE "{{word}}" = 3 AND {{side}} > 0',
    "join's target": f'SELECT {{count}} FROM {JOIN} WHERE "{{word}}" = 3',
    "top-N's target": "SELECT {id} FROM facts ORDER BY facts.id LIMIT 3",
}
ARGUMENTS = {"id": "id", "count": "count(*)::int", "side": '"{word}"', "subquery": "(SELECT 1)"}


@dataclass
class Database:
    session: Session
    word: str

    def failure(self, kind: str, of: str) -> str:
        return FAILURES[kind][0].format(word=self.word, of=of.format(word=self.word))

    def whole_error(self, sql: str) -> dict[str, str | None]:
        with pytest.raises(psycopg.Error) as raised:
            self.session.run(sql)
        assert not self.session.connection.closed
        return {field: getattr(raised.value.diag, field) for field in FIELDS}

    def plain_error(self, sql: str) -> dict[str, str | None]:
        with self.session.settings(PLAIN):
            return self.whole_error(sql)


@pytest.fixture(scope="module", params=WORDS)
def database(shared_server: Cluster, request: pytest.FixtureRequest) -> Iterator[Database]:
    encoding, word = request.param, WORDS[request.param]
    with shared_server.connect() as admin:
        admin.run(f"CREATE DATABASE whole_errors ENCODING '{encoding}' TEMPLATE template0")
        with shared_server.connect("whole_errors") as session:
            session.run_each(SCHEMA.format(word), "VACUUM ANALYZE", "SET opencl.fallback = off")
            force_joins(session)
            yield Database(session, word)
        admin.run("DROP DATABASE whole_errors WITH (FORCE)")
    assert shared_server.new_trouble() == []


@pytest.mark.parametrize("place", QUERIES)
def test_under_a_node(database: Database, place: str) -> None:
    for kind, (_, sqlstate) in FAILURES.items():
        failures = {name: database.failure(kind, of) for name, of in ARGUMENTS.items()}
        sql = QUERIES[place].format(word=database.word, **failures)
        plan = explain(database.session, sql)
        if place.startswith("join"):
            assert device_joins(plan), plan
        else:
            assert plan.all(AGGREGATE if place.startswith("aggregate") else SCAN), plan
        assert device_limits(plan) or not place.startswith("top-N"), plan

        want = database.plain_error(sql)
        assert want["sqlstate"] == sqlstate
        assert database.word in str(want["message_primary"])
        assert database.whole_error(sql) == want
        block = f"DO $$ DECLARE r record; BEGIN FOR r IN {sql} LOOP END LOOP; END $$"
        assert database.whole_error(block) == database.plain_error(block)


def test_a_handler_sees_its_own_sqlstate_and_the_fields(database: Database) -> None:
    with on_device(database.session):
        database.session.run("""
            DO $$ DECLARE name text; BEGIN
                PERFORM refuse(id) FROM facts WHERE k = 1;
            EXCEPTION WHEN SQLSTATE 'ZZ123' THEN
                GET STACKED DIAGNOSTICS name = CONSTRAINT_NAME;
                RAISE NOTICE '%', name;
            END $$""")
    assert [notice.message for notice in database.session.take_notices("NOTICE")] == [f"constraint {database.word}"]


@pytest.mark.parametrize("kind", FAILURES)
def test_in_a_function_that_reads_a_view(database: Database, kind: str) -> None:
    database.session.run(f"CREATE OR REPLACE VIEW failing AS SELECT k, {database.failure(kind, 'id')} AS n FROM facts")
    want = database.plain_error("SELECT * FROM failing WHERE k = 1")
    assert want["sqlstate"] == FAILURES[kind][1]
    assert database.whole_error("SELECT * FROM cl_select(NULL::failing, 'k', '=', 1)") == want


def test_an_operand_that_is_not_of_the_columns_type(database: Database) -> None:
    want = database.plain_error(f"SELECT * FROM facts WHERE k = '{database.word}'")
    assert want["sqlstate"] == "22P02"
    for call in ("cl_select(NULL::facts, 'k'", "cl_approx_count(NULL::facts, 'k'", "cl_filter(ARRAY[1]"):
        assert database.whole_error(f"SELECT * FROM {call}, '=', '{database.word}')") == want


@pytest.mark.parametrize("kind", FAILURES)
def test_in_a_build_an_insert_and_a_check(database: Database, kind: str) -> None:
    session, key = database.session, f"(CASE WHEN id = 7 THEN {database.failure(kind, 'id')} ELSE id END)"
    errors = {}
    for method in ("btree", "opencl"):
        session.run("DROP TABLE IF EXISTS keyed; CREATE TABLE keyed AS SELECT generate_series(1, 9) AS id")
        create = f"CREATE INDEX ON keyed USING {method} ({key})"
        build = database.whole_error(create)
        session.run(f"TRUNCATE keyed; {create}")
        errors[method] = (build, database.whole_error("INSERT INTO keyed SELECT generate_series(1, 9)"))
    assert errors["btree"][0]["sqlstate"] == FAILURES[kind][1]
    assert errors["opencl"] == errors["btree"]


def test_our_messages_print_names_as_they_are(database: Database) -> None:
    session, word = database.session, database.word
    report = session.error(f"""SELECT * FROM cl_select(NULL::"{word}", 'no {word}', '=', 1)""")
    assert report.message == f'column "no {word}" of relation "{word}" does not exist'
    assert report.hint == f"Its columns are side, {word}."
    for sql, message in {
        f"SELECT cl_filter(ARRAY[1], '{word}', 1)": f'invalid operator "{word}"',
        f"""SELECT cl_prewarm('"{word}_pkey"')""": f'"{word}_pkey" is not an opencl index',
    }.items():
        assert session.error(sql).message == message
    report = session.error(f"""SELECT cl_select(NULL::"{word}_small", 'k', '=', 1)""")
    assert report.message == f'type "{word}_small" is not the row type of a table'
    with session.settings({"opencl.device": word}):
        assert word in session.error("SELECT cl_filter(ARRAY[1], '=', 1)").message


def test_a_long_argument_is_cut_between_characters(database: Database) -> None:
    if database.session.value("SHOW server_encoding") == "SQL_ASCII":
        pytest.skip("it has no characters")
    for padding in ("", "x", "xx"):
        given = padding + database.word * 40
        message = database.session.error("SELECT cl_filter(ARRAY[1], %s, 1)", (given,)).message
        shown = message.removeprefix('invalid operator "').removesuffix('"')
        assert given.startswith(shown) and 20 < len(shown) < len(given)


def test_explain_prints_names_as_they_are(database: Database) -> None:
    word = database.word
    sql = f"""SELECT count(*) FROM {JOIN.format(word=word)} WHERE "{word}" < 3 AND w = '{word}'"""
    plan = analyze(database.session, sql)
    assert device_joins(plan) == {"facts", f"{word}_alias"}
    assert joined_inputs(plan)["facts"]["Detail"] == f"on facts using {word}_cl where (w = '{word}'::text)"
    scan = analyze(database.session, f"SELECT id FROM facts WHERE w = '{word}'").one(SCAN)
    assert scan["OpenCL Index"] == f"{word}_cl"
    assert f"'{word}'" in scan["Device Cond"]


def test_our_errors_say_where_they_were_raised(db: Session) -> None:
    with pytest.raises(psycopg.Error) as raised:
        db.run("SELECT cl_filter(ARRAY[1], '?', 1)")
    where = raised.value.diag
    assert (where.source_function, where.source_file) == ("opencl_ext", "bounds.rs")
    assert int(where.source_line or 0) > 0
