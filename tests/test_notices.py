"""How a dependency's licence notice is made, and when none can be. check_packages.py looks at the real ones."""

from dataclasses import replace
from pathlib import Path

import pytest

from scripts.notices.crates import Crate, crate_notice
from scripts.notices.notice import NoNoticeError, Notice, render
from scripts.notices.standard_library import LIBRARY_PAGE, TOOLCHAIN_PAGE, library_notices

TERMS = "Copyright 2020 Ann. Use it, without warranty."
STANDARD = "Copyright <copyright holders>. Do as you like, without warranty."
LIBRARY = "<p><b>License:</b> Free</p><p><b>Copyright:</b> The developers</p>"


def write(folder: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def standard(tmp_path: Path) -> list[Path]:
    return [write(tmp_path / "standard", {"Free.txt": STANDARD})]


@pytest.fixture
def crate(tmp_path: Path) -> Crate:
    return Crate("left", "1.2.3", write(tmp_path / "left", {"src/lib.rs": ""}), "Free", authors=["Ann"])


def test_a_crates_own_files_are_its_notice(crate: Crate, standard: list[Path]) -> None:
    wanted = {"LICENSE-FREE": TERMS, "NOTICE": "Thanks.", "LICENSES/b.txt": "B", "src/c/COPYING": "C", "terms.md": "D"}
    write(crate.folder, {**wanted, "src/license.rs": "", "tests/LICENSE": "", "README.md": ""})
    assert crate_notice(replace(crate, licence_file="terms.md"), standard).texts == wanted


@pytest.mark.parametrize("licence", ["Free", "Rare OR Free", "Rare/Free"])
@pytest.mark.parametrize("files", [{}, {"LICENSE": "See the manifest."}], ids=["no file", "a pointer"])
def test_a_crate_without_terms_gets_the_standard_text(
    crate: Crate, standard: list[Path], licence: str, files: dict[str, str]
) -> None:
    write(crate.folder, {**files, "src/lib.rs": "// Copyright 2019 Bea\nfn copyright() {}"})
    text = render([crate_notice(replace(crate, licence=licence), standard)])
    for part in ("left 1.2.3", f"Licence: {licence}", "Authors: Ann", "Copyright 2019 Bea\n", STANDARD):
        assert part in text


@pytest.mark.parametrize(
    ("licence", "authors", "reason"),
    [
        (None, ["Ann"], "names no licence"),
        ("Rare", ["Ann"], "no text of Rare"),
        ("Free AND Rare", ["Ann"], "no text of Rare"),
        ("Free WITH Rare-exception", ["Ann"], "no text of Rare-exception"),
        ("Free", [], "neither an author nor a holder"),
    ],
)
def test_a_crate_whose_terms_are_unknown_is_refused(
    crate: Crate, standard: list[Path], licence: str | None, authors: list[str], reason: str
) -> None:
    with pytest.raises(NoNoticeError, match=f"left 1.2.3 .*{reason}"):
        crate_notice(replace(crate, licence=licence, authors=authors), standard)


def test_only_equal_texts_are_printed_once() -> None:
    other = TERMS.replace("Ann", "Bea")
    text = render(Notice(title, [], {"L": terms}) for title, terms in {"a": TERMS, "b": other, "c": TERMS}.items())
    assert (text.count(TERMS), text.count(other)) == (1, 1)
    assert text.endswith('--- L: as "L" under a, above\n')


def section(crate: str, text: str) -> str:
    return f"<h3>* {crate}</h3><details><summary><code>LICENSE</code></summary><pre>{text}</pre></details>"


TOOLCHAIN = {
    LIBRARY_PAGE: LIBRARY + section("sha-2-1.0.0", "No &#34;warranty&#34;"),
    TOOLCHAIN_PAGE: section("old-0.10.0", TERMS) + section("old-0.9.0", "Older") + section("bare-1.0.0", "Free"),
    "libstd.rlib": "/rust/deps/sha-2-1.0.0/src/lib.rs /rust/deps/old-0.11.0/src/lib.rs",
}


def test_the_standard_library_has_notices_for_its_dependencies(tmp_path: Path, standard: list[Path]) -> None:
    own, old, sha = library_notices("1.0", write(tmp_path, TOOLCHAIN), tmp_path, standard)
    assert "Copyright: The developers" in own.facts and [*own.texts.values()] == [STANDARD]
    assert sha.title.startswith("sha-2 1.0.0 ") and sha.texts == {"LICENSE": 'No "warranty"'}
    assert old.texts == {"LICENSE": TERMS} and "version 0.10.0" in old.facts[-1]


@pytest.mark.parametrize(
    ("file", "text", "reason"),
    [
        (LIBRARY_PAGE, None, "this Rust has no"),
        (LIBRARY_PAGE, "", "names no licence"),
        ("libstd.rlib", "", "cannot be read"),
        ("libstd.rlib", "/rust/deps/new-1.0.0/", "new 1.0.0 .* is in neither"),
        ("libstd.rlib", "/rust/deps/bare-1.0.0/", "no licence text for bare"),
    ],
)
def test_a_toolchain_whose_terms_are_unknown_is_refused(
    tmp_path: Path, standard: list[Path], file: str, text: str | None, reason: str
) -> None:
    files = {name: content for name, content in {**TOOLCHAIN, file: text}.items() if content is not None}
    with pytest.raises(NoNoticeError, match=reason):
        list(library_notices("1.0", write(tmp_path, files), tmp_path, standard))
