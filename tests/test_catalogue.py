"""The catalogue says what clinfo says, and copes with old devices and odd strings."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support import clinfo, platforms
from tests.support.cluster import PORT, Cluster
from tests.support.session import Session

OCLGRIND = "name LIKE 'Oclgrind%'"
POCL = "platform_name = 'Portable Computing Language'"
ODD_TEXT = {
    "UTF8": "café caf\\xe9 ™ \"'{,}",
    "LATIN1": "caf\\u{e9} caf\\xe9 \\u{2122} \"'{,}",
    "SQL_ASCII": "caf\\u{e9} caf\\xe9 \\u{2122} \"'{,}",
}
LONG_TEXT = "x" * 100_000


@pytest.fixture(scope="module")
def side_by_side(cache: Path) -> Iterator[Cluster]:
    with Cluster(cache) as cluster:
        platforms.add_oclgrind(cluster)
        cluster.create()
        yield cluster
        assert cluster.new_trouble() == []


@pytest.fixture(scope="module")
def odd(cache: Path) -> Iterator[Cluster]:
    with Cluster(cache) as cluster:
        platforms.use_odd_platform(cluster)
        cluster.create()
        yield cluster
        assert cluster.new_trouble() == []


def device(session: Session, condition: str) -> tuple[dict, dict]:
    """One device's row of cl_device_info, and its properties."""
    [info] = session.records(f"SELECT * FROM cl_device_info() WHERE {condition}")
    properties = "SELECT property, value FROM cl_device_properties() WHERE (platform, device) = (%s, %s)"
    return info, dict(session.rows(properties, (info["platform"], info["device"])))


def test_two_platforms_agree_with_clinfo(side_by_side: Cluster) -> None:
    listing = clinfo.run_clinfo(side_by_side.environment)
    assert {"Oclgrind", "Portable Computing Language"} <= {
        platform["CL_PLATFORM_NAME"] for platform in listing.platforms
    }
    with side_by_side.connect() as session:
        result = clinfo.compare(session, listing)
        assert result.differences == []
        assert result.compared > 200

        listing.platforms[0]["CL_PLATFORM_EXTENSIONS"] += " cl_other"
        listing.devices[0, 0].update(CL_DEVICE_ADDRESS_BITS="7", CL_DEVICE_UNHEARD_OF="1")
        assert len(clinfo.compare(session, listing).differences) == 3


def test_the_comparison_runs_as_a_program(server: Cluster) -> None:
    target = {"PGHOST": str(server.folder), "PGPORT": str(PORT), "PGUSER": "postgres", "PGDATABASE": "postgres"}
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.clinfo"],
        cwd=Path(__file__).parents[1],
        env=inherited | target,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith(" 0 differ\n")


def test_each_device_has_the_properties_of_its_own_version(side_by_side: Cluster) -> None:
    with side_by_side.connect() as session:
        (old, old_properties), (new, new_properties) = device(session, OCLGRIND), device(session, POCL)
    assert (old["version_major"], old["version_minor"]) == (1, 2)
    assert (old["c_version_major"], old["c_version_minor"]) == (1, 2)
    assert (old["spir_version_majors"], old["spir_version_minors"]) == ([1], [2])
    assert (old["type"], new["type"], new["version_major"]) == ("SIMULATOR", "CPU", 3)
    assert old["built_in_kernels"] == old_properties["CL_DEVICE_PARTITION_PROPERTIES"] == []
    for name in ("CL_DEVICE_SVM_CAPABILITIES", "CL_DEVICE_IL_VERSION", "CL_DEVICE_NUMERIC_VERSION"):
        assert name in new_properties.keys() - old_properties.keys()
    for info in (old, new):
        assert (info["usable"], info["unusable_reason"], info["fp64"]) == (True, None, True)


@pytest.mark.parametrize("minor", [0, 1, 2])
def test_what_a_version_lacks_is_null_or_absent(odd: Cluster, minor: int) -> None:
    with odd.connect() as session:
        info, properties = device(session, f"(version_major, version_minor) = (1, {minor})")
    for column, since, value in [
        ("preferred_vector_width_int", 0, 1),
        ("extensions", 0, []),
        ("preferred_vector_width_half", 1, 1),
        ("native_vector_width_int", 1, 1),
        ("unified_memory", 1, True),
        ("c_version", 1, "OpenCL C 1.1 odd"),
        ("built_in_kernels", 2, []),
    ]:
        want = value if minor >= since else None
        assert info[column] == properties.get(clinfo.DEVICE_COLUMNS[column]) == want, column
    assert None not in properties.values()
    assert info["spir_versions"] is info["spir_version_majors"] is None
    assert not [name for name in properties if clinfo.VENDOR_EXTENSION.search(name)]
    assert not info["usable"]
    assert "OpenCL C 1.2" in info["unusable_reason"]


def test_a_query_that_the_driver_refuses_is_null_or_absent(odd: Cluster) -> None:
    with odd.connect() as session:
        info, properties = device(session, "device = 2")
    assert (info["clock_mhz"], info["compute_units"]) == (None, 1)
    assert "CL_DEVICE_MAX_CLOCK_FREQUENCY" not in properties


@pytest.mark.parametrize(("encoding", "text"), ODD_TEXT.items(), ids=ODD_TEXT)
def test_long_and_odd_strings_survive(odd: Cluster, encoding: str, text: str) -> None:
    with odd.connect() as session:
        session.run(f"CREATE DATABASE {encoding.lower()} ENCODING '{encoding}' TEMPLATE template0")
    with odd.connect(encoding.lower()) as session:
        session.run("CREATE EXTENSION opencl_ext")
        assert session.rows("SELECT name, vendor FROM cl_platforms()") == [(text, LONG_TEXT)]
        assert session.value("SELECT DISTINCT device_description FROM cl_devices()") == f"{text} (GPU)"
        info, properties = device(session, "device = 2")
        assert info["name"] == info["platform_name"] == properties["CL_DEVICE_NAME"] == text
        assert info["vendor"] == properties["CL_DEVICE_VENDOR"] == LONG_TEXT
        session.set("opencl.device", "no such device")
        assert text in session.error("SELECT cl_filter(ARRAY[1, 2, 3], '>', 1)").detail
