"""The licence notices in the packages that OPENCL_TEST_DEB and OPENCL_TEST_TARBALL name.

pytest collects this file only when it is named, as the check `package` does.
"""

import io
import os
import re
import subprocess
import tarfile
from pathlib import Path

import pytest

# A binary names the source file of each panic. That shows which crates it holds, without asking cargo.
CRATE = rb"/([\w-]+?)-(\d+\.\d+\.\d+)[^/\0]*/src/"
REGISTRY_SOURCE = re.compile(rb"/registry/src/[^/\0]+" + CRATE)
STANDARD_SOURCE = re.compile(rb"/rust/deps" + CRATE)

Files = dict[str, bytes]


def files_of(archive: bytes) -> Files:
    """By their names, without folders."""
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {Path(member.name).name: file.read() for member in tar if (file := tar.extractfile(member))}


@pytest.fixture(scope="module")
def deb() -> Files:
    return files_of(subprocess.check_output(["dpkg-deb", "--fsys-tarfile", os.environ["OPENCL_TEST_DEB"]]))


@pytest.fixture(scope="module")
def tarball() -> Files:
    return files_of(Path(os.environ["OPENCL_TEST_TARBALL"]).read_bytes())


@pytest.fixture(scope="module")
def notices(tarball: Files) -> dict[str, str]:
    _, *pieces = re.split(r"^={80}\n(.+)\n={80}$", tarball["opencl_ext.NOTICES"].decode(), flags=re.MULTILINE)
    return dict(zip(pieces[::2], pieces[1::2], strict=True))


@pytest.mark.parametrize("binary", ["opencl_ext.so", "opencl_ext_worker"])
def test_each_crate_that_a_binary_names_has_a_notice(tarball: Files, notices: dict[str, str], binary: str) -> None:
    for source, suffix in ((REGISTRY_SOURCE, ""), (STANDARD_SOURCE, " (in the Rust standard library)")):
        named = {b" ".join(crate).decode() + suffix for crate in source.findall(tarball[binary])}
        assert named, f"no path in {binary} matches {source}"
        assert named - notices.keys() == set()


def test_the_standard_library_has_a_notice(tarball: Files, notices: dict[str, str]) -> None:
    [version] = set(re.findall(rb"rustc version (\d[\w.-]+)", tarball["opencl_ext.so"]))
    assert "The Rust Project Developers" in notices[f"The Rust standard library {version.decode()}"]


def test_each_notice_has_terms_or_refers_to_them(notices: dict[str, str]) -> None:
    for title, text in notices.items():
        referred = [notices[other] for other in re.findall(r'^--- .*" under (.+), above$', text, re.MULTILINE)]
        assert any("warrant" in terms.lower() for terms in (text, *referred)), title


def test_the_tools_of_the_build_have_none(notices: dict[str, str]) -> None:
    assert {title.split()[0] for title in notices} & {"bindgen", "pgrx-tests", "serde_derive", "windows-sys"} == set()


def test_the_deb_has_the_same_files_and_a_whole_copyright(deb: Files, tarball: Files) -> None:
    assert [name for name, content in tarball.items() if deb.get(name) != content] == []
    assert deb["copyright"] == tarball["opencl_ext.LICENSE"] + b"\n" + tarball["opencl_ext.NOTICES"]
