"""Queries that see rows which violate a constraint, mostly because it is newer than their snapshot."""

import pytest

from tests.support.installation import UNDER_TEST
from tests.support.joins import force_joins
from tests.support.oracle import check_aggregate, check_answer, check_device, check_join, on_device
from tests.support.plans import analyze
from tests.support.pushdown import hash_joins
from tests.support.session import Session

BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"
FILL = "UPDATE t SET spare = 0 WHERE spare IS NULL"
SET_NOT_NULL = "ALTER TABLE t ALTER spare SET NOT NULL"
DEDUPLICATE = "DELETE FROM t WHERE k = -1"
DUPLICATES = list(range(1, 11))
BY_KEY = "SELECT id, k, count(*) FROM {} GROUP BY id"
NOT_IN = [
    "SELECT count(*) FROM u WHERE k NOT IN (SELECT spare FROM t)",
    "SELECT count(*) FROM t WHERE spare NOT IN (SELECT k FROM u WHERE k > 4)",
    "SELECT count(*) FROM u WHERE k = 50 OR k NOT IN (SELECT spare FROM t)",
]


def create_tables(session: Session, index: str = "(id, k, spare)") -> None:
    session.run_each(
        "CREATE TABLE t AS SELECT g AS id, g % 100 AS k, nullif(g % 7, 3) AS spare FROM generate_series(1, 20000) g",
        "CREATE TABLE u (k int NOT NULL); INSERT INTO u SELECT k FROM t WHERE id <= 500",
        f"CREATE INDEX ON t USING opencl {index}; CREATE INDEX ON u USING opencl (k)",
        "VACUUM ANALYZE t, u",
    )


def create_duplicates(session: Session) -> None:
    """Ten rows of `t` repeat another's `id`, and have -1 for `k`."""
    create_tables(session)
    session.run("INSERT INTO t SELECT id, -1 FROM t WHERE id <= 10")


def repeated_ids(session: Session, sql: str) -> list[int]:
    return sorted(id_ for id_, _, count in session.rows(sql) if count == 2)


@pytest.mark.parametrize("sql", NOT_IN)
def test_not_in(db: Session, other: Session, sql: str) -> None:
    create_tables(db)
    force_joins(db)
    db.run(BEGIN)
    other.run_each(FILL, SET_NOT_NULL)
    check_answer(db, sql)
    db.run("COMMIT")
    check_device(db, sql)


@pytest.mark.skipif(UNDER_TEST.major < 18, reason="NOT NULL can be NOT VALID from PostgreSQL 18 on")
def test_not_in_after_a_late_validation(db: Session, other: Session) -> None:
    create_tables(db)
    force_joins(db)
    db.run_each("ALTER TABLE t ADD CONSTRAINT filled NOT NULL spare NOT VALID", BEGIN)
    other.run_each(FILL, "ALTER TABLE t VALIDATE CONSTRAINT filled")
    check_device(db, NOT_IN[2])


def test_a_cached_plan_under_an_imported_snapshot(db: Session, other: Session) -> None:
    create_tables(db)
    force_joins(db)
    other.run(BEGIN)
    snapshot = other.value("SELECT pg_export_snapshot()")
    db.run_each(FILL, SET_NOT_NULL, f"PREPARE missing AS {NOT_IN[2]}")
    with on_device(db):
        assert db.rows("EXECUTE missing") == [(470,)]
    db.run(f"BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '{snapshot}'")
    check_device(db, "EXECUTE missing", NOT_IN[2])


@pytest.mark.parametrize(
    ("index", "sql"),
    [
        ("(k, (CASE WHEN spare IS NULL THEN 1 ELSE 0 END))", "SELECT sum(CASE WHEN k > 50 THEN 1 ELSE 0 END) FROM t"),
        ("(cl_columns(k, CASE WHEN spare IS NULL THEN id ELSE 0 END))", "SELECT sum(greatest(k, 0)) FROM t"),
        ("(coalesce(spare, 0))", "SELECT count(*) FROM t WHERE spare = 0"),
        ("(k) WHERE spare IS NOT NULL", "SELECT count(*) FROM t WHERE k > 50"),
    ],
)
def test_an_index_that_the_planner_simplifies(db: Session, other: Session, index: str, sql: str) -> None:
    """PostgreSQL 19 simplifies keys and predicates by NOT NULL, so that they match other expressions."""
    create_tables(db, index)
    db.run(BEGIN)
    other.run_each(FILL, SET_NOT_NULL)
    check_answer(db, sql)
    db.run("COMMIT")
    (check_device if UNDER_TEST.major >= 19 else check_answer)(db, sql)


def test_an_index_that_the_constraint_leaves_as_it_is(db: Session, other: Session) -> None:
    create_tables(db, "(cl_columns(k, spare, abs(spare))) WHERE spare > 1")
    db.run(BEGIN)
    other.run_each(FILL, SET_NOT_NULL)
    check_device(db, "SELECT k, sum(abs(spare)) FROM t WHERE spare > 1 GROUP BY k")


@pytest.mark.parametrize(
    ("table", "constrain"),
    [
        ("t", "ALTER TABLE t ADD PRIMARY KEY (id)"),
        ("parent", "ALTER TABLE t ALTER id SET NOT NULL; ALTER TABLE parent ATTACH PARTITION t DEFAULT"),
    ],
)
def test_a_column_that_depends_on_a_primary_key(db: Session, other: Session, table: str, constrain: str) -> None:
    """Each `id` is one group, whichever of its rows gives `k`. With the next snapshot the device takes over."""
    create_duplicates(db)
    sql = BY_KEY.format(table)
    db.run_each("CREATE TABLE parent (LIKE t, PRIMARY KEY (id)) PARTITION BY RANGE (id)", BEGIN)
    other.run_each(DEDUPLICATE, constrain)
    db.run(f"PREPARE by_key AS {sql}")
    assert repeated_ids(db, "EXECUTE by_key") == DUPLICATES
    db.run("COMMIT")
    check_device(db, "EXECUTE by_key", sql)


def test_not_in_of_several_columns_waits_for_its_constraints(db: Session) -> None:
    create_tables(db)
    force_joins(db)
    sql = "SELECT count(*) FROM u WHERE k = 50 OR (k, k) NOT IN (SELECT k, spare FROM t)"
    db.run_each("BEGIN", FILL, f"{SET_NOT_NULL}, ALTER k SET NOT NULL")
    assert not hash_joins(analyze(db, sql))
    db.run("COMMIT")
    check_join(db, sql)


def test_a_semi_join_that_a_unique_index_makes_an_inner_join(db: Session, other: Session) -> None:
    create_tables(db)
    sql = "SELECT count(*) FROM t WHERE k IN (SELECT k FROM u)"
    db.run_each("TRUNCATE u; INSERT INTO u SELECT generate_series(0, 99) UNION ALL SELECT 1", "ANALYZE u", BEGIN)
    other.run_each("DELETE FROM u WHERE ctid = (SELECT max(ctid) FROM u)", "CREATE UNIQUE INDEX ON u (k)")
    assert check_answer(db, sql).rows == [("20000",)]
    db.run("COMMIT")
    check_join(db, sql)


def test_a_key_that_is_newer_than_its_own_transactions_snapshot(db: Session, other: Session) -> None:
    create_duplicates(db)
    db.run(BEGIN)
    other.run(DEDUPLICATE)
    db.run("ALTER TABLE t ADD PRIMARY KEY (id)")
    assert repeated_ids(db, BY_KEY.format("t")) == DUPLICATES


def rewrite_a_deleted_key(session: Session, other: Session, k: int) -> None:
    """The session is left in a transaction that sees two rows with the `id` 1. The older has 1 for `k`."""
    create_tables(session)
    session.run_each("ALTER TABLE t ADD PRIMARY KEY (id)", BEGIN)
    other.run("DELETE FROM t WHERE id = 1")
    session.run(f"INSERT INTO t VALUES (1, {k})")


def test_a_rewritten_key_is_one_group_if_its_rows_agree(db: Session, other: Session) -> None:
    rewrite_a_deleted_key(db, other, k=1)
    assert ("1", "1", "2") in check_device(db, BY_KEY.format("t")).rows


def test_postgresqls_own_plans_disagree_on_a_rewritten_key(db: Session, other: Session) -> None:
    """This is why the manual allows the device to differ here."""
    rewrite_a_deleted_key(db, other, k=-1)
    db.run("SET opencl.enabled = off; SET enable_sort = off")
    first, last = (db.rows(f"SELECT id, k FROM t WHERE id < 3 GROUP BY id ORDER BY id {way}") for way in ("", "DESC"))
    assert {first[0], last[-1]} == {(1, 1), (1, -1)}
    joined = "SELECT count(*) FROM u WHERE k IN (SELECT id FROM t WHERE id < 3)"
    with db.settings({"enable_mergejoin": "off", "enable_nestloop": "off"}):
        hashed = db.value(joined)
    db.run("CREATE INDEX ON u (k); SET enable_hashjoin = off; SET enable_mergejoin = off")
    assert (hashed, db.value(joined)) == (10, 15)


def test_a_key_of_a_table_that_the_transaction_has_created(db: Session) -> None:
    create_tables(db)
    force_joins(db)
    db.run_each(BEGIN, "CREATE TABLE few (k int PRIMARY KEY); INSERT INTO few VALUES (1), (2)")
    check_join(db, "SELECT count(*) FROM t JOIN few USING (k)")


@pytest.mark.parametrize("exporter_writes", [False, True])
def test_a_cached_grouping_by_a_key_under_an_imported_snapshot(
    db: Session, other: Session, exporter_writes: bool
) -> None:
    """If the exporter writes, both snapshots have the same xmin, so the plan is not made anew."""
    create_duplicates(db)
    other.run(BEGIN)
    if exporter_writes:
        other.run("SELECT pg_current_xact_id()")
    snapshot = other.value("SELECT pg_export_snapshot()")
    db.run_each(DEDUPLICATE, "ALTER TABLE t ADD PRIMARY KEY (id)", f"PREPARE by_key AS {BY_KEY.format('t')}")
    if exporter_writes:
        assert repeated_ids(db, "EXECUTE by_key") == []
    else:
        check_device(db, "EXECUTE by_key", BY_KEY.format("t"))
    db.run(f"BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '{snapshot}'")
    assert repeated_ids(db, "EXECUTE by_key") == DUPLICATES


def test_a_key_that_is_newer_than_a_stable_functions_snapshot(db: Session) -> None:
    create_duplicates(db)
    db.run_each(
        f"""CREATE FUNCTION add_key() RETURNS void LANGUAGE plpgsql
            AS 'BEGIN {DEDUPLICATE}; ALTER TABLE t ADD PRIMARY KEY (id); END'""",
        f"""CREATE FUNCTION by_key() RETURNS TABLE (id int, k int, count bigint) STABLE LANGUAGE plpgsql
            AS $$BEGIN RETURN QUERY EXECUTE '{BY_KEY.format("t")}'; END$$""",
    )
    assert repeated_ids(db, "SELECT (by_key()).* FROM add_key()") == DUPLICATES


@pytest.mark.parametrize("attached", ["low", "middle"])
def test_a_partition_that_brings_its_key_along(db: Session, other: Session, attached: str) -> None:
    """Attaching builds no index, and the snapshot still sees rows that lie outside the new partition's bounds."""
    create_tables(db)
    sql = BY_KEY.format("parent")
    db.run_each(
        "CREATE TABLE parent (LIKE t, PRIMARY KEY (id)) PARTITION BY RANGE (id)",
        "ALTER TABLE t ADD PRIMARY KEY (id); ALTER TABLE parent ATTACH PARTITION t FOR VALUES FROM (1) TO (30000)",
        "CREATE TABLE low (LIKE t INCLUDING ALL); INSERT INTO low SELECT id, -1 FROM t WHERE id <= 10",
        "INSERT INTO low SELECT -id, k FROM t",
        "CREATE TABLE middle (LIKE t, PRIMARY KEY (id)) PARTITION BY RANGE (id)",
    )
    if attached == "middle":
        db.run("ALTER TABLE middle ATTACH PARTITION low DEFAULT")
    db.run_each("VACUUM ANALYZE parent, low", "SET enable_indexscan = off", BEGIN)
    other.run_each("DELETE FROM low WHERE k = -1", f"ALTER TABLE parent ATTACH PARTITION {attached} DEFAULT")
    assert repeated_ids(db, sql) == DUPLICATES
    db.run("COMMIT")
    check_device(db, sql)


def test_an_older_writer_keeps_no_join_from_the_device(db: Session, other: Session) -> None:
    """Neither does the transaction that has made the key."""
    create_tables(db)
    other.run("BEGIN; SELECT pg_current_xact_id()")
    for statement in ("BEGIN; ALTER TABLE t ADD PRIMARY KEY (id)", "COMMIT"):
        db.run(statement)
        check_join(db, "SELECT count(*) FROM t JOIN u ON t.id = u.k")
    other.run("COMMIT")
    check_aggregate(db, BY_KEY.format("t"))


def test_a_new_key_costs_no_planning_while_the_extension_is_off(db: Session, other: Session) -> None:
    create_tables(db)
    other.run(BEGIN)
    db.run_each(
        """CREATE FUNCTION planned() RETURNS int IMMUTABLE LANGUAGE plpgsql
           AS $$BEGIN RAISE NOTICE 'planned'; RETURN 1; END$$""",
        "ALTER TABLE t ADD PRIMARY KEY (id); SET opencl.enabled = off",
        "PREPARE joined AS SELECT planned(), count(*) FROM t JOIN u ON t.id = u.k",
    )
    for _ in range(3):
        db.run_each("EXECUTE joined", "SELECT pg_current_xact_id()")
    assert len(db.take_notices("NOTICE")) == 1


@pytest.mark.parametrize(
    ("key", "only"), [("(id, k)", "ONLY"), ("(id) DEFERRABLE INITIALLY DEFERRED", "")], ids=["another", "deferred"]
)
def test_a_primary_key_that_a_partition_does_not_enforce(db: Session, key: str, only: str) -> None:
    create_tables(db)
    db.run_each(
        f"ALTER TABLE t ADD PRIMARY KEY {key}",
        "CREATE TABLE parent (LIKE t) PARTITION BY RANGE (id); ALTER TABLE parent ATTACH PARTITION t DEFAULT",
        f"ALTER TABLE {only} parent ADD PRIMARY KEY (id)",
        "BEGIN; INSERT INTO t VALUES (1, -1)",
    )
    assert repeated_ids(db, BY_KEY.format("parent")) == [1]


@pytest.mark.skipif(UNDER_TEST.major < 19, reason="before PostgreSQL 19 the planner leaves the key as it is")
def test_an_index_that_is_left_out_is_explained(db: Session) -> None:
    create_tables(db, "(coalesce(spare, 0))")
    db.run_each(
        "BEGIN", FILL, SET_NOT_NULL, "SET opencl.explain_declined = on", "SELECT count(*) FROM t WHERE spare = 0"
    )
    [notice] = db.take_notices("NOTICE")
    assert "t has a NOT NULL constraint that is too new" in notice.message
