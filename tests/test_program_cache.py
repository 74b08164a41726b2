"""Built programs are kept on disk, and built again when their file is damaged."""

from tests.support.cluster import Cluster, NewCluster
from tests.support.oracle import check_device
from tests.support.session import Session
from tests.support.tables import ITEM_SCAN, create_items


def program_of_new_connection(cluster: Cluster) -> dict:
    with cluster.connect() as session:
        check_device(session, ITEM_SCAN)
        [program] = session.records("SELECT * FROM cl_programs()")
        return program


def test_a_program_is_listed_with_its_uses(fresh: Session) -> None:
    assert fresh.rows("SELECT * FROM cl_programs()") == []
    check_device(fresh, "SELECT id FROM trips WHERE fare > 499")
    [before] = fresh.records("SELECT * FROM cl_programs()")
    assert set(before["kernels"]) >= {"clear", "find_keys", "gather", "match_entries", "scan"}
    assert min(before["binary_size"], before["build_ms"], before["uses"]) > 0
    check_device(fresh, "SELECT zone, sum(fare) FROM trips WHERE tip > 5 GROUP BY zone")
    [after] = fresh.records("SELECT * FROM cl_programs()")
    assert after["uses"] > before["uses"]
    assert after | {"uses": 0} == before | {"uses": 0}


def test_a_program_is_built_once_unless_its_file_is_damaged(new_cluster: NewCluster) -> None:
    cluster = new_cluster()
    cluster.settings["opencl.cache_directory"] = cluster.folder / "cache"
    # The driver's own cache stays the shared one, which makes each build short.
    cluster.environment["POCL_CACHE_DIR"] = str(cluster.cache / "pocl")
    cluster.create()
    with cluster.connect() as session:
        create_items(session)
    built = program_of_new_connection(cluster)
    assert not built["from_disk"]
    [file] = (cluster.folder / "cache" / "programs").iterdir()

    loaded = program_of_new_connection(cluster)
    assert (loaded["from_disk"], loaded["binary_size"]) == (True, built["binary_size"])
    cluster.restart()
    assert program_of_new_connection(cluster)["from_disk"]

    sound = file.read_bytes()
    for damaged in (sound[:-1] + bytes([sound[-1] ^ 1]), sound[: len(sound) // 2], b""):
        file.write_bytes(damaged)
        assert not program_of_new_connection(cluster)["from_disk"]
        assert program_of_new_connection(cluster)["from_disk"]
        assert list(file.parent.iterdir()) == [file]
