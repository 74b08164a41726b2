"""Installations of PostgreSQL."""

import functools
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path


@functools.cache
def _ask(pg_config: str, option: str) -> str:
    return subprocess.check_output([pg_config, option], text=True).strip()


@dataclass(frozen=True)
class Installation:
    pg_config: str

    @property
    def major(self) -> int:
        return int(re.findall(r"\d+", _ask(self.pg_config, "--version"))[0])

    @property
    def has_icu(self) -> bool:
        return "#define USE_ICU 1" in (self.headers / "pg_config.h").read_text()

    @property
    def headers(self) -> Path:
        return Path(_ask(self.pg_config, "--includedir-server"))

    @property
    def programs(self) -> Path:
        return Path(_ask(self.pg_config, "--bindir"))


UNDER_TEST = Installation(os.environ.get("PG_CONFIG", "pg_config"))
