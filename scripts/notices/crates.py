"""The crates that cargo links into the library and the worker, and their notices."""

import json
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from scripts.notices.notice import NoNoticeError, Notice, standard_texts, states_terms

LICENCE_NAME = re.compile(r"((un)?licen[cs]es?|copying|copyright|notices?|authors)\b", re.IGNORECASE)
NOT_LINKED = {"assets", "benches", "examples", "tests"}
COPYRIGHT_LINE = re.compile(r"(?:Portions )?Copyright (?:\([cC]\)|©|\d{4}).*|(?<=SPDX-FileCopyrightText: ).*")
BLANK_HOLDER = "<copyright holders>"


@dataclass(frozen=True)
class Crate:
    name: str
    version: str
    folder: Path
    licence: str | None = None
    licence_file: str | None = None
    authors: Sequence[str] = ()
    repository: str | None = None


def _cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], encoding="utf-8")


def linked_crates(features: str, target: str) -> list[Crate]:
    """Leaves out this project's crates, and those that only serve tests, build scripts, macros or other targets."""
    library = ["--no-default-features", "--features", features]
    # `cargo metadata` merges the features of all those uses, so only `cargo tree` knows what a build takes.
    tree = ["tree", "--edges=normal,no-proc-macro", "--prefix=none", "--color=never", f"--target={target}"]
    lines = _cargo(*tree, "--package=opencl_ext", *library) + _cargo(*tree, "--package=opencl_ext_worker")
    linked = {(name, version.removeprefix("v")) for name, version, *_ in map(str.split, lines.splitlines())}

    metadata = json.loads(_cargo("metadata", "--format-version=1", f"--filter-platform={target}", *library))
    packages = {(package["name"], package["version"]): package for package in metadata["packages"]}
    return [
        Crate(
            package["name"],
            package["version"],
            Path(package["manifest_path"]).parent,
            package["license"],
            package["license_file"],
            package["authors"],
            package["repository"],
        )
        for package in (packages[key] for key in sorted(linked))
        if package["id"] not in metadata["workspace_members"]
    ]


def _linked_files(crate: Crate) -> list[Path]:
    files = (file.relative_to(crate.folder) for file in crate.folder.rglob("*") if file.is_file())
    return sorted(file for file in files if file.parts[0] not in NOT_LINKED)


def _read(crate: Crate, file: Path) -> str:
    return (crate.folder / file).read_text(encoding="utf-8", errors="replace")


def _licence_files(crate: Crate) -> dict[str, str]:
    files = [file for file in _linked_files(crate) if file.suffix != ".rs" and any(map(LICENCE_NAME.match, file.parts))]
    if crate.licence_file:
        files.append(Path(crate.licence_file))
    return {str(file): _read(crate, file) for file in files}


def _copyrights_in_sources(crate: Crate) -> list[str]:
    sources = (_read(crate, file) for file in _linked_files(crate) if file.suffix in (".rs", ".c", ".h"))
    return sorted({line.strip() for source in sources for line in COPYRIGHT_LINE.findall(source)})


def crate_notice(crate: Crate, standard_folders: Sequence[Path]) -> Notice:
    """A crate without a licence file gets its licence's standard text, with the holders that it names elsewhere."""
    title = f"{crate.name} {crate.version}"
    fields = {"Licence": crate.licence, "Authors": ", ".join(crate.authors), "Source": crate.repository}
    facts = [f"{name}: {value}" for name, value in fields.items() if value]
    texts = _licence_files(crate)
    if not any(map(states_terms, texts.values())):
        if not crate.licence:
            raise NoNoticeError(f"{title} has no licence file, and names no licence")
        facts.append("The crate is published without the text of its licence.")
        texts |= standard_texts(title, crate.licence, standard_folders)
    if any(BLANK_HOLDER in text for text in texts.values()):
        copyrights = _copyrights_in_sources(crate)
        if not copyrights and not crate.authors:
            raise NoNoticeError(f"{title} names neither an author nor a holder of its copyright")
        facts += [f"In its sources: {line}" for line in copyrights]
    return Notice(title, facts, texts)
