"""The notices of Rust's standard library and of its own dependencies, from the pages that come with the compiler."""

import html
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from scripts.notices.notice import NoNoticeError, Notice, standard_texts, states_terms

# The page for the library omits the crates that print backtraces. The page for the whole toolchain has them.
LIBRARY_PAGE, TOOLCHAIN_PAGE = "COPYRIGHT-library.html", "COPYRIGHT.html"
SOURCE_PATH = re.compile(rb"/rust/deps/([\w-]+?)-(\d+\.\d+\.\d+)[/+]")
HEADING = re.compile(r"<h3>\S+ ([\w-]+?)-(\d+\.\d+\.\d+)[^<]*</h3>")
FIELD = re.compile(r"<p>\s*<b>(File/Directory|License|Copyright|Authors):</b>(.*?)</p>", re.DOTALL)
FILE = re.compile(r"<summary>(.*?)</summary>\s*<pre>(.*?)</pre>", re.DOTALL)

# The markup that describes each version of each crate.
Sections = Mapping[str, Mapping[str, str]]


def _plain(markup: str) -> str:
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def _facts(markup: str) -> list[str]:
    return [f"{name}: {_plain(value).strip()}" for name, value in FIELD.findall(markup)]


def _page(documents: Path, name: str) -> str:
    if not (documents / name).is_file():
        raise NoNoticeError(f"this Rust has no {documents / name}; rustup's and conda-forge's have it")
    return (documents / name).read_text(encoding="utf-8")


def _sections(*pages: str) -> Sections:
    sections: dict[str, dict[str, str]] = {}
    for page in pages:
        pieces = HEADING.split(page)
        for name, version, markup in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            sections.setdefault(name, {})[version] = markup
    return sections


def _dependencies(libraries: Path) -> list[tuple[str, str]]:
    """The compiled standard library names its dependencies in the paths of their sources."""
    files = [*libraries.glob("*.rlib"), *libraries.glob("*.rmeta")]
    found = {match for file in files for match in SOURCE_PATH.findall(file.read_bytes())}
    if not found:
        raise NoNoticeError(f"the dependencies of the standard library cannot be read from {libraries}")
    return sorted((name.decode(), version.decode()) for name, version in found)


def _own_notice(version: str, page: str, standard_folders: Sequence[Path]) -> Notice:
    title = f"The Rust standard library {version}"
    facts = _facts(HEADING.split(page)[0])
    licences = [fact.removeprefix("License: ") for fact in facts if fact.startswith("License: ")]
    if not licences:
        raise NoNoticeError(f"{LIBRARY_PAGE} names no licence of the standard library")
    return Notice(title, facts, standard_texts(title, " AND ".join(licences), standard_folders))


def _dependency_notice(name: str, version: str, sections: Sections) -> Notice:
    """The pages lack some versions that the library uses. The latest that they have then stands in."""
    title = f"{name} {version} (in the Rust standard library)"
    versions = sections.get(name)
    if not versions:
        raise NoNoticeError(f"{title} is in neither {LIBRARY_PAGE} nor {TOOLCHAIN_PAGE}")
    listed = version if version in versions else max(versions, key=lambda text: [*map(int, text.split("."))])
    facts = _facts(versions[listed])
    if listed != version:
        facts.append(f"Rust comes with no notice for this version. This is its notice for version {listed}.")
    texts = {_plain(file): _plain(text) for file, text in FILE.findall(versions[listed])}
    if not any(map(states_terms, texts.values())):
        raise NoNoticeError(f"Rust comes with no licence text for {title}")
    return Notice(title, facts, texts)


def library_notices(
    version: str, documents: Path, libraries: Path, standard_folders: Sequence[Path]
) -> Iterator[Notice]:
    page = _page(documents, LIBRARY_PAGE)
    yield _own_notice(version, page, standard_folders)
    sections = _sections(_page(documents, TOOLCHAIN_PAGE), page)
    for dependency in _dependencies(libraries):
        yield _dependency_notice(*dependency, sections)
