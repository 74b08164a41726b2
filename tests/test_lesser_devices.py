"""Devices with less than the test machine's: small work-groups, a watchdog, and no 64-bit atomics."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.gates import Gates
from tests.support.oracle import check_device, check_join
from tests.support.platforms import use_gpu_shape
from tests.support.session import Session

TABLE = [
    """CREATE TABLE t AS
       SELECT g AS id, g % 7 AS few, g % 30011 * 1000003::bigint AS many, hashint4(g) AS spread,
              nullif(g % 97, 0) * 0.25 - 9 AS amount, date '2020-01-01' + g % 900 AS day, 'tag ' || g % 9001 AS tag
       FROM generate_series(1, 150000) g""",
    "INSERT INTO t (id, few, spread) VALUES (0, 0, -2147483648), (-1, 1, 2147483647), (-2, 9, NULL)",
    "CREATE INDEX ON t USING opencl (id, few, many, spread, amount, day, tag)",
    "VACUUM ANALYZE t",
]

Lesser = tuple[Session, Gates]


@pytest.fixture(scope="module")
def lesser(cache: Path) -> Iterator[Lesser]:
    """One device has all the faults, so that its kernels are built once."""
    with Cluster(cache, {"opencl.fallback": "off"}) as cluster:
        gates = Gates(cluster)
        use_gpu_shape(cluster)
        cluster.create()
        with gates.work_group_size(48), gates.without_wide_atomics(), cluster.connect() as session:
            session.run_each(*TABLE)
            yield session, gates
        assert cluster.new_trouble() == []


def test_the_kernels_are_built_again_for_the_work_groups_that_they_allow(lesser: Lesser) -> None:
    session, _ = lesser
    check_device(session, "SELECT many, count(*), sum(amount) FROM t WHERE tag LIKE '%77%' GROUP BY many")
    check_join(session, "SELECT count(*), sum(a.id) FROM t a JOIN t b USING (many) WHERE a.few = 1")
    options = session.value("SELECT options FROM cl_programs()")
    assert "-DGROUP_SIZE=32 " in options and "WIDE" not in options


def test_a_long_scan_is_started_in_slices(lesser: Lesser) -> None:
    session, gates = lesser
    with gates.recording() as launches:
        check_device(session, "SELECT few, sum(amount * id) FROM t GROUP BY few")
    assert launches[0].first_group == 0 and len(launches) > 1
    assert all(last.first_group + last.groups == launch.first_group for last, launch in pairwise(launches))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT min(spread), max(spread), min(amount), max(amount), min(day), max(day) FROM t",
        "SELECT few, min(spread), max(spread), max(id) FILTER (WHERE few = 2) FROM t GROUP BY few",
        "SELECT many, min(spread), max(amount) FROM t GROUP BY many",
        "SELECT many, min(spread) FROM t GROUP BY many HAVING max(day) > '2022-01-01' ORDER BY 2 DESC, 1 LIMIT 5",
    ],
)
def test_extremes_of_32_bits_need_no_wider_atomics(lesser: Lesser, sql: str) -> None:
    assert check_device(lesser[0], sql).rows


def test_the_self_test_says_what_the_device_lacks(lesser: Lesser) -> None:
    outcomes = lesser[0].rows("SELECT DISTINCT result, detail FROM cl_self_test()")
    assert sorted(outcomes) == [("not on the device", "the device lacks 64-bit atomics"), ("passed", None)]
