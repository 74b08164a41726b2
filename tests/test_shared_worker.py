"""opencl.context = shared: one worker for all backends, which lives and ends with its server."""

import os
import signal
import socket
from pathlib import Path

import pytest

from tests.support.cluster import Cluster, NewCluster
from tests.support.oracle import check_answer, check_device, check_scan
from tests.support.pauses import take_out
from tests.support.plans import SCAN, analyze
from tests.support.processes import children, status, wait_for_exit
from tests.support.session import Session
from tests.support.tables import ITEM_SCAN, check_items, create_items, insert_items
from tests.support.workers import MODES, all_at_once, many_sessions, shared_worker, workers

SHARED = {"opencl.context": "shared"}
QUERY = "SELECT id FROM trips WHERE fare > 499"


@pytest.fixture
def mode() -> str:
    return "shared"


def socket_names(pid: int) -> set[str]:
    """The names of the process's sockets, which must all be Unix sockets. An abstract name begins with @."""
    links = (str(descriptor.readlink()) for descriptor in Path(f"/proc/{pid}/fd").iterdir())
    inodes = [link.removeprefix("socket:[").rstrip("]") for link in links if link.startswith("socket:")]
    listed = {
        fields[6]: fields[7:] for fields in map(str.split, Path(f"/proc/{pid}/net/unix").read_text().splitlines())
    }
    return {name for inode in inodes for name in listed[inode]}


def test_backends_use_one_copy_of_columns_and_programs(db: Session, fresh: Session) -> None:
    create_items(db)
    check_items(db)
    before = db.context()
    assert analyze(fresh, ITEM_SCAN).one(SCAN)["Bytes Uploaded"] == 0
    check_items(fresh)
    for field in ("mode", "worker_pid", "bytes_resident"):
        assert fresh.context()[field] == before[field], field
    assert db.context()["programs_built"] == before["programs_built"]
    assert children(fresh.pid) == []


def test_it_is_started_once_on_demand_by_a_background_worker(new_cluster: NewCluster) -> None:
    cluster = new_cluster(SHARED)
    cluster.create()
    with cluster.connect() as admin, many_sessions(cluster, 8) as sessions:
        create_items(admin)
        assert admin.value("SHOW shared_preload_libraries") == ""
        assert workers(admin, "shared") == []
        all_at_once(sessions, check_items)
        worker = shared_worker(admin)["pid"]
        assert {session.context()["worker_pid"] for session in sessions} == {worker}
        keepers = admin.rows("SELECT pid FROM pg_stat_activity WHERE backend_type = 'opencl shared worker'")
        assert keepers == [(int(status(worker)["PPid"]),)]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root runs the server as another user")
def test_only_the_servers_user_can_reach_it(db: Session) -> None:
    check_device(db, QUERY)
    before = shared_worker(db)
    names = socket_names(before["pid"])
    assert len(names) == 2
    for name in names:
        with socket.socket(socket.AF_UNIX) as stranger:
            stranger.settimeout(60)
            stranger.connect(name.replace("@", "\0"))
            assert stranger.recv(1) == b""
    assert shared_worker(db) == before
    check_device(db, QUERY)


def test_a_session_changes_mode(fresh: Session) -> None:
    pids = []
    for mode in ("shared", "backend", "shared"):
        fresh.set("opencl.context", mode)
        fresh.run(QUERY)
        check_scan(fresh, QUERY)
        assert fresh.context()["mode"] == mode
        pids.append(fresh.context()["worker_pid"])
    assert pids[0] == pids[2] != pids[1]
    wait_for_exit(pids[1])
    assert fresh.value("SELECT boot_val FROM pg_settings WHERE name = 'opencl.context'") == "backend"
    assert fresh.error("SET opencl.context = 'both'").sqlstate == "22023"


def test_releasing_leaves_the_worker_to_the_others(db: Session, fresh: Session) -> None:
    for session in (db, fresh):
        check_device(session, QUERY)
    worker = db.context()["worker_pid"]
    assert fresh.value("SELECT cl_release_context()")
    assert fresh.context() == {}
    assert analyze(db, QUERY).one(SCAN)["Bytes Uploaded"] == 0
    assert db.context()["worker_pid"] == worker


def test_two_names_for_one_device_find_one_worker(db: Session, fresh: Session) -> None:
    check_device(db, QUERY)
    context = db.context()
    fresh.set("opencl.device", f"{context['platform']}:{context['device']}")
    check_device(fresh, QUERY)
    assert fresh.context()["worker_pid"] == context["worker_pid"]


@pytest.mark.parametrize("context", MODES)
def test_a_backend_never_uses_a_worker_of_another_build(db: Session, fresh: Session, context: str) -> None:
    check_device(db, QUERY)
    before = shared_worker(db)
    fresh.set("opencl.context", context)
    take_out("same_build", fresh)
    check_answer(fresh, QUERY)
    assert len(fresh.take_notices("WARNING")) == 1
    after = shared_worker(db)
    assert (after["pid"], after["kernel_launches"]) == (before["pid"], before["kernel_launches"])
    check_device(db, QUERY)


def test_a_copied_database_is_not_mistaken_for_its_template(server: Cluster, db: Session) -> None:
    db.run("CREATE DATABASE original")
    try:
        with server.connect("original") as session:
            session.run("CREATE EXTENSION opencl_ext")
            create_items(session)
        db.run("CREATE DATABASE copied TEMPLATE original")
        for database, first in (("original", 7000), ("copied", 9050)):
            with server.connect(database) as session:
                session.set("opencl.context", "shared")
                check_items(session)
                session.run_each(insert_items(first, first + 999), "VACUUM items", "SELECT cl_compact('items_cl')")
                check_items(session)
    finally:
        db.run_each("DROP DATABASE IF EXISTS copied", "DROP DATABASE original")


def test_a_dropped_index_is_released_though_its_user_has_gone(db: Session, fresh: Session) -> None:
    create_items(db)
    check_device(db, QUERY)
    before = db.context()["bytes_resident"]
    check_items(fresh)
    assert db.context()["bytes_resident"] > before
    fresh.close()
    db.run("DROP INDEX items_cl")
    check_device(db, QUERY)
    assert db.context()["bytes_resident"] <= before


def test_it_ends_however_the_server_ends(new_cluster: NewCluster) -> None:
    cluster = new_cluster(SHARED)
    cluster.create()
    with cluster.connect() as session:
        create_items(session)
    for how in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, signal.SIGKILL, None):
        with cluster.connect() as session:
            check_items(session)
            worker = shared_worker(session)["pid"]
            processes = children(int(status(session.pid)["PPid"]))
        if how is None:
            cluster.kill()
        else:
            cluster.stop(how)
        for pid in (worker, *processes):
            wait_for_exit(pid)
        cluster.start()
    with cluster.connect() as session:
        check_items(session)
