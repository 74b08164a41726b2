"""A database as release 0.1 left it, under this library: its script, its settings and an index of its format."""

from collections.abc import Iterator

import pytest

from tests.support import sample
from tests.support.cluster import Cluster, NewCluster
from tests.support.oracle import check_aggregate, check_device, check_join, check_scan
from tests.support.releases import RELEASED, install_release, version_of
from tests.support.session import Session
from tests.support.tables import check_index, index_info

VERSION = "0.1.0"
[SCRIPT] = (script for script in RELEASED if version_of(script) == VERSION)
UPDATE = "ALTER EXTENSION opencl_ext UPDATE"

# Spelled as SHOW gives them. Every test cluster has the one other, opencl.cache_directory.
SETTINGS = {
    "opencl.enabled": "on",
    "opencl.explain_declined": "off",
    "opencl.fallback": "off",
    "opencl.device": "auto",
    "opencl.context": "backend",
    "opencl.max_contexts": "3",
    "opencl.memory_limit": "200MB",
    "opencl.idle_timeout": "5min",
    "opencl.worker_timeout": "2min",
    "opencl.worker_path": "",
}

# A call of each search, and the same in plain SQL. Each has a form for typed operands and one for quoted literals.
SEARCHES = {
    "* FROM cl_select(NULL::sample, 'id', '<', {high})": "* FROM sample WHERE id < 70",
    "* FROM cl_select_between(NULL::sample, 'id', {low}, {high})": "* FROM sample WHERE id BETWEEN 50 AND 70",
    "cl_filter(ARRAY[50, NULL, 200, 70], '>', {low})": "ARRAY[200, 70]",
    "cl_filter_between(ARRAY[50, NULL, 200, 70], {low}, {high})": "ARRAY[50, 70]",
    "cl_positions(ARRAY[50, NULL, 200, 70], '>', {low})": "ARRAY[3, 4]",
    "cl_positions_between(ARRAY[50, NULL, 200, 70], {low}, {high})": "ARRAY[1, 4]",
    "* FROM cl_approx_count(NULL::sample, 'id', '<', {high})": "count(*), count(*) FROM sample WHERE id < 70",
    "* FROM cl_approx_count_between(NULL::sample, 'id', {low}, {high})": (
        "count(*), count(*) FROM sample WHERE id BETWEEN 50 AND 70"
    ),
}
OPERANDS = ({"low": "50", "high": "70"}, {"low": "'50'", "high": "'70'"})

# PostgreSQL calls the functions of an access method without counting.
NOT_CALLED = """
    SELECT oid::regprocedure::text FROM pg_proc
    WHERE probin = 'opencl_ext' AND proname NOT IN ('opencl_handler', 'opencl_options')
          AND pg_stat_get_xact_function_calls(oid) IS NULL"""


@pytest.fixture
def cluster(new_cluster: NewCluster) -> Cluster:
    cluster = new_cluster({**SETTINGS, "track_functions": "all"})
    cluster.initialise(checksums=False)
    cluster.start()
    with cluster.connect() as session:
        install_release(session, VERSION, SCRIPT.read_text())
    sample.restore(cluster, 1)
    return cluster


@pytest.fixture
def session(cluster: Cluster) -> Iterator[Session]:
    with cluster.connect() as session:
        yield session
        assert session.take_notices("WARNING") == []


def check_queries(session: Session) -> None:
    check_index(session, "sample_cl")
    check_scan(session, "SELECT * FROM sample WHERE name LIKE 'é1%' AND day > '2020-06-01'")
    check_aggregate(session, "SELECT mood, count(*), sum(big), max(span) FROM sample GROUP BY mood")
    check_join(session, "SELECT a.mood, count(*) FROM sample a JOIN sample b ON a.small = b.id GROUP BY 1")


def check_device_functions(session: Session) -> None:
    """Their rows must agree with each other, as they would not if a column had moved."""
    context = session.context()
    assert (context["mode"], context["memory_limit"]) == ("backend", 200 << 20)
    where = f"WHERE platform = {context['platform']}"
    [platform] = session.records(f"SELECT * FROM cl_platforms() {where}")
    where += f" AND device = {context['device']}"
    [device] = session.records(f"SELECT * FROM cl_devices() {where}")
    [info] = session.records(f"SELECT * FROM cl_device_info() {where}")
    properties = dict(session.rows(f"SELECT property, value FROM cl_device_properties() {where}"))
    [worker] = session.records("SELECT * FROM cl_workers() WHERE backend_pid = pg_backend_pid()")
    assert device["device_description"] == context["device_description"] == worker["device_description"]
    assert (platform["version"], platform["name"]) == (device["platform_version"], info["platform_name"])
    assert info["usable"] and info["compute_units"] == properties["CL_DEVICE_MAX_COMPUTE_UNITS"]
    assert (worker["pid"], worker["kernel_launches"]) == (context["worker_pid"], context["kernel_launches"])
    assert any(program["uses"] > 0 for program in session.records("SELECT * FROM cl_programs()"))


def check_functions(session: Session) -> None:
    """Calls every function of 0.1. The bounds of an approximate count meet only if the table has been vacuumed."""
    session.run("SELECT cl_compact('sample_cl')")
    check_index(session, "sample_cl")
    column = session.records("SELECT * FROM cl_index_info('sample_cl')")[0]
    assert (column["column_name"], column["tail_rows"], column["format_version"]) == ("id", 0, 1)
    assert column["live_rows"] == session.value("SELECT count(*) FROM sample")
    assert session.value("SELECT cl_prewarm('sample_cl')") > 0
    for call, plain in SEARCHES.items():
        for operands in OPERANDS:
            check_device(session, f"SELECT {call.format(**operands)}", f"SELECT {plain}")
    check_device_functions(session)
    assert session.value("SELECT cl_release_context()") and not session.context()


def write(session: Session, first: int) -> None:
    session.run_each(sample.rows(first, first + 99), f"DELETE FROM sample WHERE id % 50 = {first // 100}")
    check_queries(session)
    session.run("VACUUM (INDEX_CLEANUP ON) sample")


def test_everything_works_before_and_after_the_update(session: Session) -> None:
    check_queries(session)
    known = "SELECT name, current_setting(name) FROM pg_settings WHERE name = ANY(%s)"
    assert dict(session.rows(known, ([*SETTINGS],))) == SETTINGS
    write(session, 1100)
    # The counts of calls last only as long as a transaction.
    with session.connection.transaction():
        check_functions(session)
        assert session.rows(NOT_CALLED) == []

    session.run(UPDATE)
    assert session.value("SELECT extversion FROM pg_extension WHERE extname = 'opencl_ext'") != VERSION
    write(session, 1200)
    check_functions(session)


@pytest.mark.parametrize("updated", [False, True])
def test_reindex_writes_the_latest_format(session: Session, updated: bool) -> None:
    if updated:
        session.run(UPDATE)
    session.run("REINDEX INDEX sample_cl")
    assert index_info(session, "format_version", "sample_cl") == max(sample.DEFINITIONS)
    check_queries(session)


def test_a_dump_from_before_the_update_is_restored(cluster: Cluster, session: Session) -> None:
    dump = str(cluster.folder / "dump")
    cluster.tool("pg_dump", "--format=custom", "--file", dump, cluster.conninfo())
    session.run("CREATE DATABASE restored")
    cluster.tool("pg_restore", "--dbname", cluster.conninfo("restored"), dump)
    with cluster.connect("restored") as restored:
        assert restored.answer("TABLE sample ORDER BY id").rows == session.answer("TABLE sample ORDER BY id").rows
        check_queries(restored)


@pytest.mark.parametrize("call", ["cl_workers()", "cl_index_info('sample_cl')"])
def test_a_view_on_a_replaced_function_works_but_stops_the_update(session: Session, call: str) -> None:
    session.run(f"CREATE VIEW watched AS SELECT * FROM {call}")
    check_queries(session)
    report = session.error(UPDATE)
    assert report.sqlstate == "2BP01" and "view watched" in report.detail
    assert session.rows("TABLE watched") == session.rows(f"SELECT * FROM {call}") != []
    session.run_each("DROP VIEW watched", UPDATE)
