"""Finds the outside programs that the benchmark runs."""

import os
import shutil
import sys
from pathlib import Path

from bench.errors import BenchError


def find_program(name: str) -> str:
    """Looks on PATH, beside the interpreter, and where `pip install --target` puts a wheel's programs."""
    folders = [*os.get_exec_path(), str(Path(sys.executable).parent), *(str(Path(entry, "bin")) for entry in sys.path)]
    found = shutil.which(name, path=os.pathsep.join(folders))
    if found is None:
        raise BenchError(f"{name} is neither on PATH nor beside {sys.executable}")
    return found
