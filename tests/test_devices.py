"""Listing devices and choosing one, on hosts with good, broken and no drivers."""

import re
from collections.abc import Callable

import pytest

from tests.support import platforms
from tests.support.cluster import Cluster, NewCluster
from tests.support.oracle import check_answer, check_scan
from tests.support.session import Session
from tests.support.tables import ITEM_SCAN, check_index, check_items, create_items, insert_items

QUERY = "SELECT id FROM trips WHERE fare > 499"
CALL = "SELECT id FROM cl_select(NULL::trips, 'fare', '>', 499)"


def test_cl_devices_has_exactly_its_four_columns(db: Session) -> None:
    cursor = db.run("SELECT * FROM cl_devices()")
    assert [(column.name, column.type_display) for column in cursor.description] == [
        ("platform", "int4"),
        ("device", "int4"),
        ("device_description", "text"),
        ("platform_version", "text"),
    ]


def test_devices_are_numbered_from_zero_and_described(db: Session) -> None:
    devices = db.rows("SELECT * FROM cl_devices()")
    assert devices
    for platform, device, description, version in devices:
        assert 0 <= device < sum(row[0] == platform for row in devices)
        assert re.fullmatch(r".+ \(\w+\)", description)
        assert version.startswith("OpenCL ")


def test_auto_prefers_a_gpu(db: Session) -> None:
    check_scan(db, QUERY)
    has_gpu = db.value("SELECT bool_or(device_description LIKE '%(GPU)') FROM cl_devices()")
    assert db.context()["device_description"].endswith("(GPU)" if has_gpu else "(CPU)")


def test_a_device_is_chosen_by_number_name_or_type(fresh: Session) -> None:
    platform, device, description, _ = fresh.rows("SELECT * FROM cl_devices()")[0]
    name, _, kind = description.removesuffix(")").rpartition(" (")
    for choice in (f"{platform}:{device}", name[1:-1], kind.lower()):
        fresh.run("SELECT cl_release_context()")
        fresh.set("opencl.device", choice)
        check_scan(fresh, QUERY)
        assert fresh.context()["device_description"] == description, choice


def test_gpu_never_settles_for_a_cpu(fresh: Session) -> None:
    fresh.set("opencl.device", "gpu")
    if fresh.value("SELECT bool_or(device_description LIKE '%(GPU)') FROM cl_devices()"):
        check_scan(fresh, QUERY)
        assert fresh.context()["device_description"].endswith("(GPU)")
    else:
        assert fresh.error(CALL).sqlstate == "22023"


@pytest.mark.parametrize("choice", ["no such device", "99:0", "0:99"])
def test_a_choice_that_matches_nothing_lists_the_devices(fresh: Session, choice: str) -> None:
    descriptions = [row[2] for row in fresh.rows("SELECT * FROM cl_devices()")]
    fresh.set("opencl.device", choice)
    for sql in (QUERY, CALL, QUERY):
        report = fresh.error(sql)
        assert report.sqlstate == "22023"
        assert all(description in report.detail for description in descriptions)
    fresh.run("RESET opencl.device")
    check_scan(fresh, QUERY)


def test_broken_platforms_do_not_hide_a_good_one(db: Session, new_cluster: NewCluster) -> None:
    cluster = new_cluster()
    platforms.add_broken_platforms(cluster)
    cluster.create()
    listing = "SELECT device_description FROM cl_devices() ORDER BY 1"
    with cluster.connect() as session:
        assert session.rows(listing) == db.rows(listing)
        create_items(session)
        check_items(session)


@pytest.mark.parametrize("remove", [platforms.remove_platforms, platforms.remove_loader])
def test_a_host_without_opencl_can_still_use_the_table(
    new_cluster: NewCluster, remove: Callable[[Cluster], None]
) -> None:
    cluster = new_cluster()
    remove(cluster)
    cluster.create()
    with cluster.connect() as session:
        assert session.rows("SELECT * FROM cl_devices()") == []
        [notice] = session.take_notices("NOTICE")
        assert "install" in f"{notice.message} {notice.detail} {notice.hint}".lower()

        create_items(session)
        session.run_each(insert_items(5001, 6000), "DELETE FROM items WHERE k = 3", "VACUUM items")
        session.run("SELECT cl_compact('items_cl')")
        check_index(session)
        assert session.take_notices("WARNING") == []

        assert check_answer(session, ITEM_SCAN).rows
        assert len(session.take_notices("WARNING")) == 1
        assert session.error("SELECT * FROM cl_select(NULL::items, 'k', '<', 3)").hint
    assert "label 12" in cluster.tool("pg_dump", "-d", cluster.conninfo())


def test_a_server_without_environment_variables_builds_kernels(new_cluster: NewCluster) -> None:
    """Debian's pg_ctlcluster starts it so. An empty cache makes the driver run its compiler and its linker."""
    cluster = new_cluster({"opencl.cache_directory": "cold-cache"})
    cluster.inherits_environment = False
    cluster.create()
    with cluster.connect() as session:
        create_items(session)
        check_items(session)
