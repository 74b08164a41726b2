"""A crash leaves pages in the primary's file that its standby never receives, and the metapage lists them as spare."""

import signal

from tests.support.cluster import NewCluster
from tests.support.index_file import PAGE, IndexFile
from tests.support.metapage import set_spare_pages, spare_pages
from tests.support.session import Session
from tests.support.tables import check_index, check_items, create_items, insert_items

FILE = "SELECT pg_relation_filepath('items_cl')"
# Whichever comes first must mend the list before it takes a page.
WRITES = {
    "insert": [insert_items(50_001, 60_000)],
    "vacuum": ["DELETE FROM items WHERE k = 3", "VACUUM (INDEX_CLEANUP ON) items"],
    "compact": ["SELECT cl_compact('items_cl')"],
}


def check_writes(session: Session, first: str) -> None:
    for name in sorted(WRITES, key=lambda name: name != first):
        session.run_each(*WRITES[name])
        check_index(session)
    check_items(session)


def test_a_promoted_standby_lacks_its_spare_pages(new_cluster: NewCluster) -> None:
    primary, standby = new_cluster({"wal_writer_delay": "10s", "wal_buffers": "16MB"}), new_cluster()
    primary.create()
    with primary.connect() as session:
        create_items(session, 3000)
        # The tail gets some spare pages, so that nothing is written beyond the lost ones after the crash.
        session.run_each(insert_items(3001, 5000), "VACUUM items")
        standby.follow(primary)
        file = standby.data / session.value(FILE)
        session.run(f"BEGIN; {insert_items(5001, 10_000)}")
        primary.stop(signal.SIGQUIT)
    primary.start()
    standby.restart()
    with primary.connect() as writing, standby.connect() as session:
        writing.run_each(insert_items(5001, 5100), "VACUUM items")
        standby.catch_up(writing)
        assert session.value("SELECT pg_promote()")
        session.run("CHECKPOINT")
        assert max(spare_pages(file)) >= file.stat().st_size // PAGE, "the standby has all its spare pages"
        check_writes(session, "insert")


def test_spare_pages_that_are_missing_or_in_use_are_struck_off(new_cluster: NewCluster) -> None:
    """After such a failover, release 0.1 lengthened the file for blobs, and left those pages in the list."""
    cluster = new_cluster()
    cluster.create(checksums=False)
    with cluster.connect() as session:
        create_items(session)
        session.run_each("DELETE FROM items WHERE k = 2", "VACUUM (INDEX_CLEANUP ON) items")
        file = cluster.data / session.value(FILE)
    cluster.stop()
    index = IndexFile(file)
    parts, end = index.parts(), len(index.pages)
    set_spare_pages(file, [*parts["mask"], *parts["directory"], parts["segment"][-1], *range(end, end + 9)])
    cluster.start()
    for first in WRITES:
        with cluster.connect("template1") as session:
            session.run(f"CREATE DATABASE {first}_first TEMPLATE postgres STRATEGY file_copy")
        with cluster.connect(f"{first}_first") as session:
            check_writes(session, first)
