"""cl_columns, which puts more than 32 columns into one index, and the names that cl_index_info gives columns."""

from collections.abc import Sequence
from itertools import cycle

import pytest

from tests.support.cluster import Cluster, NewCluster
from tests.support.oracle import check_aggregate, check_device, check_scan
from tests.support.plans import AGGREGATE, SCAN, analyze, explain
from tests.support.session import Session
from tests.support.tables import check_index, index_info

MAX_COLUMNS = 320
# A type, and the value in row `g` of the column numbered {n}.
KINDS = [
    ("int", "nullif(g % ({n} + 2), 1)"),
    ("text", "'v' || g % ({n} + 2)"),
    ("numeric(10, 2)", "CASE WHEN g % 499 = {n} THEN 'NaN' ELSE g * {n} % 1000 * 0.25 END"),
    ("date", "date '2024-01-01' + g % ({n} + 2)"),
    ("float8", "g % 64 / 8.0 + {n}"),
]


def grouped(columns: Sequence[str]) -> str:
    """The columns in as few calls as PostgreSQL's limit of 100 arguments allows."""
    return ", ".join(f"cl_columns({', '.join(columns[at : at + 100])})" for at in range(0, len(columns), 100))


def names(count: int) -> list[str]:
    return [f"c{n}" for n in range(count)]


def wide_rows(count: int, first: int, last: int) -> str:
    kinds = zip(range(count), cycle(KINDS), strict=False)
    columns = ", ".join(f"({value.format(n=n)})::{kind} AS c{n}" for n, (kind, value) in kinds)
    return f"SELECT g AS id, {columns}, 0 AS spare FROM generate_series({first}, {last}) g"


def create_wide(session: Session, count: int = 250, rows: int = 1500) -> None:
    session.run_each(
        f"CREATE TABLE wide WITH (fillfactor = 50) AS {wide_rows(count, 1, rows)}",
        f"CREATE INDEX wide_cl ON wide USING opencl (id, {grouped(names(count))})",
        "VACUUM ANALYZE wide",
    )


def check_wide(session: Session) -> None:
    check_index(session, "wide_cl")
    check_scan(session, "SELECT * FROM wide WHERE c245 < 9 AND c101 <> 'v3' OR c247 > 249")
    check_aggregate(session, "SELECT c241, c5, count(*), sum(c202), max(c248) FROM wide WHERE c70 > 3 GROUP BY 1, 2")


def column_names(session: Session, index: str) -> list[str]:
    return [name for (name,) in session.rows("SELECT column_name FROM cl_index_info(%s)", (index,))]


def create_small(session: Session, keys: str) -> None:
    session.run_each(
        "CREATE TABLE t AS SELECT g AS a, g % 10 AS b, 'Word ' || g % 7 AS s FROM generate_series(1, 2000) g",
        f"CREATE INDEX t_cl ON t USING opencl ({keys})",
        "VACUUM ANALYZE t",
    )


def test_250_columns_through_their_life(db: Session) -> None:
    create_wide(db)
    assert column_names(db, "wide_cl") == ["id", *names(250)]
    for change in (
        "SELECT 1",
        f"INSERT INTO wide {wide_rows(250, 1501, 1700)}",
        "UPDATE wide SET c245 = 7, c241 = NULL WHERE id % 9 = 0",
        "DELETE FROM wide WHERE id % 4 = 0",
        "VACUUM wide",
        "SELECT cl_compact('wide_cl')",
        "REINDEX INDEX wide_cl",
        "REINDEX INDEX CONCURRENTLY wide_cl",
        "VACUUM FULL wide",
    ):
        db.run(change)
        check_wide(db)


def test_each_column_is_in_its_place(db: Session) -> None:
    create_wide(db, rows=600)
    for at in range(0, 250, 10):
        extremes = ", ".join(f"min({name}), max({name}), count({name})" for name in names(250)[at : at + 10])
        check_aggregate(db, f"SELECT {extremes} FROM wide WHERE id % 2 = 0")


def test_queries_that_use_all_columns(db: Session) -> None:
    create_wide(db, rows=600)
    plan = check_scan(db, f"SELECT {', '.join(names(250))} FROM wide WHERE c245 < 9")
    assert plan.one(SCAN)["Rows Read from Index"] > 0
    tests = " AND ".join(f"{name} <> (SELECT {name} FROM wide WHERE id = 600)" for name in names(250)[100:])
    check_scan(db, f"SELECT id FROM wide WHERE {tests}")
    check_scan(db, "SELECT id, c3 FROM wide ORDER BY c240 DESC, id LIMIT 5")


def test_a_query_uploads_only_its_columns(db: Session) -> None:
    create_wide(db)
    plan = analyze(db, "SELECT c240, count(*) FROM wide WHERE c245 > 3 GROUP BY c240")
    used = db.value("SELECT sum(device_bytes) FROM cl_index_info('wide_cl') WHERE column_name IN ('c240', 'c245')")
    uploaded = sum(node.get("Bytes Uploaded", 0) for node in plan.all(AGGREGATE) + plan.all(SCAN))
    assert 0 < uploaded <= 2 * used < db.value("SELECT cl_prewarm('wide_cl')") / 20


def test_the_functions_use_the_index(db: Session) -> None:
    create_wide(db, rows=600)
    scans = "SELECT pg_stat_get_xact_numscans('wide_cl'::regclass)"
    db.run("BEGIN")
    before = db.value(scans)
    check_device(db, "SELECT * FROM cl_select(NULL::wide, 'c245', '<', 5)", "SELECT * FROM wide WHERE c245 < 5")
    check_device(
        db,
        "SELECT * FROM cl_approx_count(NULL::wide, 'c245', '<', 5)",
        "SELECT count(*), count(*) FROM wide WHERE c245 < 5",
    )
    assert db.value(scans) == before + 2


def test_the_limit(db: Session) -> None:
    db.run(f"CREATE TABLE wide AS {wide_rows(MAX_COLUMNS, 1, 50)}")
    report = db.error(f"CREATE INDEX ON wide USING opencl (id, {grouped(names(MAX_COLUMNS))})")
    assert (report.sqlstate, report.message) == ("54011", "cannot use more than 320 columns in an opencl index")
    db.run(f"CREATE INDEX wide_cl ON wide USING opencl ({grouped(names(MAX_COLUMNS))})")
    check_index(db, "wide_cl")
    check_scan(db, "SELECT id FROM wide WHERE c315 = 7")


@pytest.mark.parametrize(
    "keys",
    [
        "a, lower(s), (a * b), b, (1), s",
        "cl_columns(a, lower(s), a * b, b, 1, s)",
        "a, cl_columns(lower(s), a * b), b, cl_columns(1, s)",
        "cl_columns(cl_columns(a, lower(s)), a * b, cl_columns(cl_columns(b), 1), s)",
        "cl_columns(a), cl_columns(lower(s)), cl_columns(a * b, b, 1), cl_columns(s)",
    ],
)
def test_arguments_act_as_if_listed(db: Session, keys: str) -> None:
    create_small(db, keys)
    db.run("INSERT INTO t VALUES (NULL, 3, NULL), (5000, NULL, 'WORD 3')")
    assert column_names(db, "t_cl") == ["a", "lower(s)", "a * b", "b", "1", "s"]
    check_index(db, "t_cl")
    assert check_scan(db, "SELECT * FROM t WHERE lower(s) = 'word 3' AND a > 9").decided_on_device()
    check_aggregate(db, "SELECT b, sum(a * b), count(s) FROM t GROUP BY b")


def test_an_argument_is_simplified_like_the_query(db: Session) -> None:
    db.run("CREATE FUNCTION mix(int, int) RETURNS text IMMUTABLE LANGUAGE sql RETURN md5(($1 % (2 + 3) + $2)::text)")
    create_small(db, "cl_columns(mix(a, b), s)")
    assert column_names(db, "t_cl") == ["mix(a, b)", "s"]
    assert check_scan(db, "SELECT * FROM t WHERE mix(a, b) = md5('4')").decided_on_device()


def test_a_join_condition_parameterises_the_scan(db: Session) -> None:
    create_small(db, "cl_columns(b, a)")
    with db.settings({"enable_hashjoin": "off", "enable_mergejoin": "off"}):
        plan = check_scan(db, "SELECT v.k, t.s FROM (VALUES (3), (77)) v (k) LEFT JOIN t ON t.a = v.k")
    assert "column1" in plan.one(SCAN)["Device Cond"]


def test_collations(db: Session) -> None:
    db.run("""
        CREATE TABLE t (x text COLLATE "C", y text COLLATE "und-x-icu", z text);
        INSERT INTO t SELECT w, w, w FROM unnest('{a,B,c,D,é,Z}'::text[]) w, generate_series(1, 50);
        CREATE INDEX t_cl ON t USING opencl (cl_columns(x, y, upper(y)), cl_columns(z COLLATE "und-x-icu"))""")
    assert column_names(db, "t_cl") == ["x", "y", "upper(y)", "z"]
    for condition in ("x < 'c'", "y < 'c'", "upper(y) = 'É'", "z < 'c'", "z < 'c' COLLATE \"und-x-icu\""):
        assert check_scan(db, f"SELECT * FROM t WHERE {condition}").decided_on_device()


def test_toasted_values(db: Session) -> None:
    rows = """INSERT INTO t SELECT g, v, v, ('1' || repeat('0', g * 3000))::numeric
              FROM generate_series(1, 12) g, repeat(md5((g % 4)::text), g % 4 * 400) v"""
    db.run_each(
        "CREATE TABLE t (a int, packed text, plain text, n numeric)",
        "ALTER TABLE t ALTER plain SET STORAGE external",
        rows,
        "CREATE INDEX t_cl ON t USING opencl (cl_columns(packed, a, plain, n, packed || plain))",
        rows,
        "UPDATE t SET a = -a WHERE a % 2 = 0",
    )
    check_index(db, "t_cl")
    check_scan(db, "SELECT a FROM t WHERE packed = repeat(md5('2'), 800) OR plain = repeat(md5('3'), 1200)")


@pytest.mark.parametrize("column", ["'text'", "NULL", "ROW(a, b)", "x || y", "random()", "ctid", "(SELECT 1)"])
def test_an_argument_is_refused_as_it_is_when_listed(db: Session, column: str) -> None:
    db.run('CREATE TABLE t (a int, b int, x text COLLATE "C", y text COLLATE "POSIX")')
    listed = db.error(f"CREATE INDEX ON t USING opencl (a, ({column}))")
    assert db.error(f"CREATE INDEX ON t USING opencl (cl_columns(a, {column}))").sqlstate == listed.sqlstate


@pytest.mark.parametrize(
    ("sql", "sqlstate"),
    [
        ("SELECT cl_columns(a, s) FROM t", "0A000"),
        ("SELECT 'x'::cl_column_group", "0A000"),
        ("CREATE INDEX ON t USING opencl (a, cl_columns(1, 'x'::text))", "22023"),
        ("CREATE INDEX ON t USING opencl (cl_columns(a, cl_columns('x'::text)))", "22023"),
        ("CREATE INDEX ON t USING opencl (wrapped(a))", "0A000"),
        ("CREATE INDEX ON t USING opencl (cl_columns(b, wrapped(a)))", "0A000"),
        ("CREATE INDEX ON t USING opencl ((CASE WHEN true THEN cl_columns(a) END))", "0A000"),
        ("CREATE INDEX ON t USING opencl ((cl_columns(a)::disguised))", "0A000"),
        ("CREATE INDEX ON stored USING opencl (g)", "0A000"),
        ("CREATE INDEX ON stored USING opencl (cl_columns(g))", "0A000"),
        ("CREATE INDEX ON t (cl_columns(a, b))", "42704"),
    ],
)
def test_a_group_is_no_value(db: Session, sql: str, sqlstate: str) -> None:
    create_small(db, "a")
    db.run("""
        CREATE FUNCTION wrapped(int) RETURNS cl_column_group IMMUTABLE LANGUAGE sql RETURN cl_columns($1, $1);
        CREATE DOMAIN disguised AS cl_column_group;
        CREATE TABLE stored AS SELECT cl_columns(a, s) AS g FROM t""")
    assert db.error(sql).sqlstate == sqlstate


def test_another_function_of_that_name_is_an_ordinary_expression(db: Session) -> None:
    db.run("""CREATE FUNCTION scratch.cl_columns(int, int) RETURNS int IMMUTABLE LANGUAGE plpgsql
              AS $$ BEGIN RETURN $1 * $2; END $$""")
    create_small(db, "scratch.cl_columns(a, b), public.cl_columns(a, b)")
    assert column_names(db, "t_cl") == ["cl_columns(a, b)", "a", "b"]
    check_aggregate(db, "SELECT b, sum(scratch.cl_columns(a, b)) FROM t WHERE a > 5 GROUP BY b")


def test_an_altered_function(db: Session) -> None:
    create_small(db, "cl_columns(a, b)")
    db.run("BEGIN; ALTER FUNCTION cl_columns RENAME TO many; ALTER FUNCTION many SET work_mem = '1MB'")
    db.run_each("REINDEX INDEX t_cl", "INSERT INTO t VALUES (1, NULL)", "ALTER FUNCTION many STRICT")
    check_scan(db, "SELECT * FROM t WHERE a < 5 AND b IS NULL")
    assert db.error("INSERT INTO t VALUES (1, NULL)").sqlstate == "42P13"


def test_updates_of_other_columns_are_hot(db: Session) -> None:
    create_wide(db, rows=100)
    hot = "SELECT pg_stat_get_xact_tuples_hot_updated('wide'::regclass)"
    db.run("BEGIN")
    before = db.value(hot)
    db.run("UPDATE wide SET spare = 1 WHERE id = 1; UPDATE wide SET c245 = -1 WHERE id = 50")
    assert (db.value(hot) - before, index_info(db, "tail_rows", "wide_cl")) == (1, 1)
    check_wide(db)


def test_changes_to_the_table(db: Session) -> None:
    create_small(db, "cl_columns(b, lower(s)), a")
    db.run('ALTER TABLE t RENAME b TO "Big B"; ALTER TABLE t RENAME s TO word; ALTER TABLE t RENAME a TO id')
    assert column_names(db, "t_cl") == ["Big B", "lower(word)", "id"]
    check_scan(db, 'SELECT * FROM t WHERE "Big B" = 3')
    for new_type in ("numeric", "text", "varchar"):
        db.run(f'ALTER TABLE t ALTER "Big B" TYPE {new_type}; INSERT INTO t VALUES (0, 3)')
        check_index(db, "t_cl")
        assert check_scan(db, """SELECT * FROM t WHERE "Big B" = '3'""").decided_on_device()
    db.run("ALTER TABLE t ADD extra int; ALTER TABLE t DROP extra")
    check_index(db, "t_cl")
    db.run("ALTER TABLE t DROP word")
    assert db.value("SELECT to_regclass('t_cl')") is None


def test_analyze_keeps_statistics_of_listed_expressions_only(db: Session) -> None:
    create_small(db, "cl_columns(a, s), lower(s)")
    assert db.rows("SELECT attname FROM pg_stats WHERE tablename = 't_cl'") == [("lower",)]


def test_analyze_evaluates_no_argument(db: Session) -> None:
    db.run("""CREATE FUNCTION noisy(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
              AS $$ BEGIN IF $1 = 1 THEN RAISE NOTICE 'evaluated'; END IF; RETURN $1; END $$""")
    db.notices.clear()
    create_small(db, "cl_columns(noisy(a), s)")
    assert len(db.take_notices("NOTICE")) == 1


def test_device_bits_of_a_call_hold_for_its_arguments(db: Session) -> None:
    create_small(db, "cl_columns(a, a + 1) opencl_ops (device_bits = 4), (a + 2), cl_columns(a + 3, a + 4)")
    db.run("ALTER INDEX t_cl SET (device_bits = 6)")
    assert db.rows("SELECT device_bits FROM cl_index_info('t_cl')") == [(4,), (4,), (6,), (6,), (6,)]
    assert check_scan(db, "SELECT * FROM t WHERE a + 1 < 700").one(SCAN)["Bits Resident"] == 4


def test_the_check_notices_a_wrong_value_in_a_late_column(db: Session) -> None:
    function = "CREATE OR REPLACE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN {}; END $$"
    db.run_each(
        function.format("$1"),
        f"CREATE TABLE wide AS {wide_rows(250, 1, 100)}",
        f"CREATE INDEX wide_cl ON wide USING opencl ({grouped([*names(250), 'f(id)'])})",
        function.format("nullif($1, 2)"),
    )
    report = db.error("SELECT cl_index_check('wide_cl')")
    assert (report.sqlstate, report.detail) == ("XX002", "The row at (0,2) has an entry with other values.")


def test_partitions_whose_columns_are_in_another_order(db: Session) -> None:
    db.run_each(
        """CREATE TABLE t (a int, b int, s text) PARTITION BY RANGE (a);
           CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (1000);
           CREATE INDEX ON t USING opencl (cl_columns(a, b, lower(s)));
           CREATE TABLE high (s text, gone int, b int, a int);
           ALTER TABLE high DROP gone;
           INSERT INTO high VALUES ('First', 1, 2999)""",
        "CREATE INDEX CONCURRENTLY high_cl ON high USING opencl (cl_columns(a, b, lower(s)))",
        "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (1000) TO (3000)",
        "INSERT INTO t SELECT g, g % 10, 'Word ' || g % 7 FROM generate_series(1, 2000) g",
        "VACUUM ANALYZE t",
    )
    assert db.value("SELECT count(*) FROM pg_index WHERE indrelid = 'high'::regclass") == 1
    check_index(db, "high_cl")
    plan = check_aggregate(db, "SELECT lower(s), sum(a) FROM t WHERE b < 5 GROUP BY 1")
    assert len(plan.all(SCAN)) == 2


def test_an_ordinary_role_can_make_and_fill_one(server: Cluster) -> None:
    with server.connect(user="alice") as alice:
        create_small(alice, "cl_columns(a, s)")
        alice.run("INSERT INTO t VALUES (0, 0, 'new')")
        check_index(alice, "t_cl")
        assert explain(alice, "SELECT * FROM t WHERE s = 'new'").uses_device()


@pytest.mark.parametrize("way", ["pg_dump", "pg_upgrade"])
def test_it_moves_to_another_cluster_from_any_schema(new_cluster: NewCluster, way: str) -> None:
    old, new = new_cluster(), new_cluster()
    old.create()
    with old.connect() as session:
        session.run("DROP EXTENSION opencl_ext; CREATE SCHEMA samples; CREATE EXTENSION opencl_ext SCHEMA samples")
        create_wide(session, rows=600)
    new.initialise()
    if way == "pg_dump":
        new.start()
        old.tool("pg_dump", "-d", old.conninfo(), "--format=custom", "--file=dump")
        new.tool("pg_restore", "-d", new.conninfo(), "--exit-on-error", str(old.folder / "dump"))
    else:
        old.stop()
        programs = ["--old-bindir", str(old.installation.programs), "--new-bindir", str(new.installation.programs)]
        folders = ["--old-datadir", str(old.data), "--new-datadir", str(new.data), "--socketdir", str(new.folder)]
        new.tool("pg_upgrade", "--no-sync", "--username=postgres", *programs, *folders)
        new.start()
    with new.connect() as session:
        session.run_each(f"INSERT INTO wide {wide_rows(250, 601, 620)}", "ANALYZE wide")
        check_wide(session)
