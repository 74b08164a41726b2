"""What workers leave in the data directory disturbs none of the tools that copy or check a cluster."""

import stat
from pathlib import Path

from tests.support.cluster import Cluster, NewCluster
from tests.support.tables import check_index, check_items, create_items, insert_items
from tests.support.workers import MODES


def use_device(cluster: Cluster) -> None:
    for mode in MODES:
        with cluster.connect() as session:
            session.set("opencl.context", mode)
            check_items(session)
            check_index(session)
            assert session.value("SELECT count(*) FROM cl_workers() WHERE mode = %s", (mode,)) >= 1


def unusual_files(cluster: Cluster) -> dict[str, str]:
    """All but the plain files and folders that the group, and nobody else, may read."""
    modes = {str(path): stat.filemode(path.lstat().st_mode) for path in cluster.data.rglob("*")}
    return {path: mode for path, mode in modes.items() if mode not in ("drwxr-x---", "-rw-r-----", "-rwxr-x---")}


def ours(cluster: Cluster) -> list[Path]:
    return list(cluster.data.glob("pgsql_tmp_opencl*"))


def test_base_backups_and_checksums(new_cluster: NewCluster) -> None:
    cluster, copy = new_cluster(), new_cluster()
    cluster.create(checksums=True)
    with cluster.connect() as session:
        create_items(session)
        session.run_each("DELETE FROM items WHERE k = 3", "VACUUM (INDEX_CLEANUP ON) items", insert_items(5001, 6000))
        use_device(cluster)
        # Both kinds of worker are running. The backup verifies the checksum of each page.
        check_items(session)
        copy.tool("pg_basebackup", "-d", cluster.conninfo(), "-D", str(copy.data), "--no-sync", "--checkpoint=fast")
    assert ours(cluster) and not ours(copy)
    assert "skipping special file" not in cluster.log.read_text()
    copy.tool("pg_verifybackup", str(copy.data))
    copy.start()
    use_device(copy)

    cluster.stop()
    for action in ("--check", "--disable", "--enable", "--check"):
        cluster.tool("pg_checksums", action, "--no-sync", str(cluster.data))


def test_pg_rewind(new_cluster: NewCluster) -> None:
    """Each server has had workers, and has changed the index since they parted."""
    old, new = new_cluster(), new_cluster()
    old.create(checksums=True)
    with old.connect() as session:
        create_items(session)
        new.follow(old)
        new.catch_up(session)
        with new.connect() as promoted:
            promoted.run_each("SELECT pg_promote()", insert_items(7001, 9000), "VACUUM items", "CHECKPOINT")
        session.run_each(insert_items(5001, 6000), "DELETE FROM items WHERE k = 3", "SELECT cl_compact('items_cl')")
    use_device(old)
    use_device(new)
    old.stop()
    source = ["--source-server", new.conninfo()]
    old.tool("pg_rewind", "--no-sync", "--write-recovery-conf", "--target-pgdata", str(old.data), *source)
    old.start()
    with new.connect() as writing, old.connect() as reading:
        old.catch_up(writing)
        assert reading.value("SELECT max(id) FROM items WHERE k = 3") == 8903
    use_device(old)


def test_the_group_can_copy_every_file(new_cluster: NewCluster) -> None:
    """The cache is in its default place, so the driver builds the kernels there."""
    cluster = new_cluster()
    del cluster.settings["opencl.cache_directory"]
    cluster.initialise()
    # As initdb --allow-group-access leaves it.
    for path in [cluster.data, *cluster.data.rglob("*")]:
        path.chmod(0o750 if path.is_dir() else 0o640)
    cluster.start()
    with cluster.connect() as session:
        session.run("CREATE EXTENSION opencl_ext")
        create_items(session)
        check_items(session)
    cluster.stop()
    assert list((cluster.data / "pgsql_tmp_opencl" / "programs").iterdir())
    assert unusual_files(cluster) == {}
    cluster.start()
    use_device(cluster)
    cluster.stop()
    assert unusual_files(cluster) == {}
