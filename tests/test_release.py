"""What one release owes the next: updates of the SQL objects, stored indexes, and pg_upgrade."""

import os
from pathlib import Path

import pytest

from tests.support import sample
from tests.support.cluster import Cluster, NewCluster
from tests.support.installation import UNDER_TEST, Installation
from tests.support.oracle import assert_same, check_aggregate, check_scan
from tests.support.releases import RELEASED, install_release, version_of
from tests.support.session import Session
from tests.support.tables import ITEM_TOTALS, check_index, check_items, create_items, index_info, insert_items
from tests.support.workers import MODES

# Each object of the extension, with its comment and all that defines it.
OBJECTS = """
    SELECT pg_describe_object(classid, objid, 0), obj_description(objid, classid::regclass::name),
           CASE classid
               WHEN 'pg_proc'::regclass THEN (
                   SELECT concat(pg_get_functiondef(oid), proacl) FROM pg_proc WHERE oid = objid)
               WHEN 'pg_type'::regclass THEN (
                   SELECT (typinput, typoutput, typanalyze, typlen, typalign, typstorage, typacl)::text
                   FROM pg_type WHERE oid = objid)
               WHEN 'pg_class'::regclass THEN (
                   SELECT concat(pg_get_viewdef(oid), relacl) FROM pg_class WHERE oid = objid)
               WHEN 'pg_am'::regclass THEN (SELECT (amhandler, amtype)::text FROM pg_am WHERE oid = objid)
               WHEN 'pg_opclass'::regclass THEN (
                   SELECT (opcintype::regtype, opcdefault, opckeytype::regtype)::text FROM pg_opclass WHERE oid = objid)
               WHEN 'pg_opfamily'::regclass THEN (
                   SELECT array_agg(member ORDER BY member)::text FROM (
                       SELECT pg_describe_object(tableoid, oid, 0) FROM pg_amproc WHERE amprocfamily = objid
                       UNION ALL
                       SELECT pg_describe_object(tableoid, oid, 0) FROM pg_amop WHERE amopfamily = objid
                   ) AS members (member))
           END
    FROM pg_depend
    WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'opencl_ext')"""


def objects(session: Session) -> set[tuple[str, str, str]]:
    found = session.rows(OBJECTS)
    assert [name for name, _, definition in found if definition is None] == [], "OBJECTS must learn to define these"
    return set(found)


def differences_after_update(server: Cluster, version: str, script: str) -> set[str]:
    """Installs `script` as that version, updates, and names the objects that differ from a fresh installation's."""
    with server.connect() as fresh:
        fresh.run_each("DROP DATABASE IF EXISTS updated", "CREATE DATABASE updated")
        with server.connect("updated") as old:
            install_release(old, version, script)
            old.run("ALTER EXTENSION opencl_ext UPDATE")
            return {name for name, _, _ in objects(old) ^ objects(fresh)}


@pytest.mark.parametrize("script", RELEASED, ids=version_of)
def test_an_update_from_a_release_equals_a_fresh_installation(server: Cluster, script: Path) -> None:
    assert differences_after_update(server, version_of(script), script.read_text()) == set()


def test_an_update_that_forgets_a_change_is_noticed(server: Cluster) -> None:
    script = (
        RELEASED[0].read_text()
        + """
        ALTER FUNCTION cl_devices() STABLE;
        COMMENT ON ACCESS METHOD opencl IS 'another';
        CREATE FUNCTION cl_retired() RETURNS int LANGUAGE sql RETURN 1"""
    )
    assert differences_after_update(server, version_of(RELEASED[0]), script) == {
        "function cl_devices()",
        "access method opencl",
        "function cl_retired()",
    }


@pytest.mark.parametrize("version", sample.DEFINITIONS)
def test_the_stored_sample_of_a_format_is_read_and_written(new_cluster: NewCluster, version: int) -> None:
    cluster = new_cluster()
    cluster.create(checksums=False)
    sample.restore(cluster, version)
    with cluster.connect() as session:
        layout = "SELECT DISTINCT format_version, segments, live_rows, deleted_rows, tail_rows FROM cl_index_info(%s)"
        assert session.rows(layout, ("sample_cl",)) == [(version, 2, 970, 30, 100)]
        columns = [name for (name,) in session.rows("SELECT column_name FROM cl_index_info('sample_cl')")]

        def check() -> None:
            check_index(session, "sample_cl")
            check_aggregate(session, "SELECT mood, yes, count(*), sum(price), max(day) FROM sample GROUP BY 1, 2")
            for column in columns:
                middle = session.value(f"SELECT {column}::text FROM sample WHERE id = 496") or ""
                check_scan(session, f"SELECT * FROM sample WHERE {column} >= '{middle}' AND id <> 7")

        check()
        session.run_each(sample.rows(1001, 1100), "DELETE FROM sample WHERE id % 5 = 0", "VACUUM sample")
        check()
        session.run("SELECT cl_compact('sample_cl')")
        check()
        assert index_info(session, "format_version", "sample_cl") == version


def test_the_intervals_of_format_1_are_read_as_numbers(new_cluster: NewCluster) -> None:
    cluster = new_cluster({"opencl.fallback": "off"})
    cluster.create(checksums=False)
    sample.restore(cluster, 1)
    spans = """
        INSERT INTO sample (id, span)
        SELECT g, CASE g % 99 WHEN 0 THEN NULL WHEN 1 THEN '10 days 480 hours' WHEN 2 THEN '720 hours'
                              WHEN 3 THEN '178000000 years' ELSE g * g * interval '1.000001 s' END
        FROM generate_series(2001, {}) g"""
    changes = [
        "ANALYZE sample",
        spans.format(3000),
        "VACUUM sample",
        "ALTER INDEX sample_cl SET (device_bits = 5)",
        # With this memory some of these become hashes.
        f"SET maintenance_work_mem = '2300kB'; {spans.format(12000)}",
        "VACUUM sample",
    ]
    with cluster.connect() as session:
        encoding = "SELECT encoding FROM cl_index_info('sample_cl') WHERE column_name = 'span'"
        assert session.value(encoding) == "dictionary"
        for change in changes:
            session.run(change)
            check_index(session, "sample_cl")
            check_aggregate(session, "SELECT min(span), max(span), count(span) FROM sample WHERE span < '4 mons'")
            check_aggregate(session, "SELECT min(id), count(*) FROM sample GROUP BY span")
            check_scan(session, "SELECT id, span FROM sample WHERE span BETWEEN '30 days' AND '70 days' OR id = 2081")
        assert session.value(encoding) == "dictionary and hash"


def test_pg_upgrade_keeps_an_index_whole(new_cluster: NewCluster) -> None:
    """From the installation that OPENCL_TEST_UPGRADE_FROM names, or else within one version."""
    old, new = new_cluster(), new_cluster()
    old.installation = Installation(os.environ.get("OPENCL_TEST_UPGRADE_FROM", UNDER_TEST.pg_config))
    old.create(checksums=True)
    layout = "SELECT * FROM cl_index_info('items_cl')"
    with old.connect() as session:
        create_items(session, 20_000)
        session.run_each("ALTER INDEX items_cl SET (device_bits = 8)", "DELETE FROM items WHERE id % 20 = 2")
        session.run_each("VACUUM items", insert_items(20_001, 21_000), "DELETE FROM items WHERE id % 999 = 0")
        session.run("CREATE INDEX items_narrow ON items USING opencl (spare opencl_ops (device_bits = 4))")
        session.run_each(sample.TABLE, sample.rows(1, 1000), sample.INDEX)
        assert index_info(session, "deleted_rows") > 0 and index_info(session, "tail_rows") > 0
        # Workers of both kinds leave their files in the old data directory.
        for mode in MODES:
            session.run(f"SET opencl.context = {mode}; SELECT cl_release_context()")
            check_items(session)
        before, totals = session.rows(layout), session.answer(ITEM_TOTALS)
        file = session.value("SELECT pg_relation_filepath('items_cl')")
        # PostgreSQL 15.20 marks every column with this option. An older minor release of 18, such as 18.6, would dump
        # it and then refuse it, with or without the extension.
        if b"pg_attver" not in (new.installation.programs / "pg_dump").read_bytes():
            session.run(r"UPDATE pg_attribute SET attoptions = NULL WHERE attoptions::text ~ '^{pg_attver=\d+}$'")
    old.stop()

    new.initialise(checksums=True)
    programs = ["--old-bindir", str(old.installation.programs), "--new-bindir", str(new.installation.programs)]
    folders = ["--old-datadir", str(old.data), "--new-datadir", str(new.data), "--socketdir", str(new.folder)]
    new.tool("pg_upgrade", "--no-sync", "--username=postgres", *programs, *folders)
    assert (new.data / file).read_bytes() == (old.data / file).read_bytes()

    new.start()
    with new.connect() as session:
        assert session.connection.info.server_version // 10_000 == UNDER_TEST.major
        assert session.rows(layout) == before
        assert_same(session.answer(ITEM_TOTALS), totals)
        assert "device_bits='4'" in session.value("SELECT pg_get_indexdef('items_narrow'::regclass)")
        check_index(session, "sample_cl")
        check_aggregate(session, "SELECT mood, count(*), sum(price) FROM sample WHERE mood > 'low' GROUP BY mood")
        for change in ("ANALYZE items", insert_items(21_001, 22_000), "VACUUM items", "SELECT cl_compact('items_cl')"):
            session.run(change)
            check_index(session)
            check_items(session)
