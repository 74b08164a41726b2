"""Prints the notices for a build with the cargo features named, or fails if a dependency's cannot be made."""

import argparse
import subprocess
import sys
from pathlib import Path

from scripts.notices.crates import crate_notice, linked_crates
from scripts.notices.notice import NoNoticeError, render
from scripts.notices.standard_library import library_notices


def _rustc(*arguments: str) -> str:
    return subprocess.check_output(["rustc", *arguments], encoding="utf-8").strip()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m scripts.notices", description=__doc__)
    parser.add_argument("features", help="such as pg15")
    features = parser.parse_args().features

    documents = Path(_rustc("--print=sysroot"), "share/doc/rust")
    libraries = Path(_rustc("--print=target-libdir"))
    standard_folders = [documents / "licenses", Path("/usr/share/common-licenses")]
    try:
        crates = linked_crates(features, _rustc("--print=host-tuple"))
        notices = [crate_notice(crate, standard_folders) for crate in crates]
        notices += library_notices(_rustc("--version").split()[1], documents, libraries, standard_folders)
    except (NoNoticeError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    sys.stdout.buffer.write(render(notices).encode())


if __name__ == "__main__":
    main()
