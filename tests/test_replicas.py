"""A read replica has workers of its own, though its files and identifiers are the primary's."""

from tests.support.cluster import NewCluster
from tests.support.processes import is_running, wait_for_exit
from tests.support.tables import check_items, create_items, insert_items
from tests.support.workers import shared_worker

SHARED = {"opencl.context": "shared"}


def test_a_replica_and_its_primary_never_meet(new_cluster: NewCluster) -> None:
    primary, replica = new_cluster(SHARED), new_cluster(SHARED)
    primary.create()
    with primary.connect() as writing:
        create_items(writing)
        check_items(writing)
        replica.follow(primary)
        with replica.connect() as reading:
            for change in (insert_items(5001, 6000), "VACUUM items", "REINDEX INDEX items_cl"):
                writing.run(change)
                replica.catch_up(writing)
                check_items(reading)
            ours, theirs = (shared_worker(session)["pid"] for session in (reading, writing))
            assert reading.context()["worker_pid"] == ours != theirs

            assert reading.value("SELECT pg_promote()")
            for session, first in ((writing, 7000), (reading, 9050)):
                session.run_each(insert_items(first, first + 999), "VACUUM items", "SELECT cl_compact('items_cl')")
                check_items(session)

            primary.stop()
            wait_for_exit(theirs)
            check_items(reading)
            assert is_running(ours)
