"""Runs a script under pgbench."""

import os
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bench.errors import BenchError
from bench.options import Options
from bench.programs import find_program


@dataclass(frozen=True)
class Outcome:
    """The throughput and the latencies of a run.

    The latencies leave out each client's first transaction, in which its backend loads libraries and catalogues.
    """

    per_second: float
    milliseconds: list[float]


@dataclass(frozen=True)
class Load:
    """A script and how to run it.

    `seconds` holds for scale 1 and above, and a smaller scale runs for less. Without a `rate` it runs at top speed.
    """

    script: str
    clients: int
    seconds: int
    protocol: str = "simple"
    settings: Mapping[str, str] = field(default_factory=dict)
    rate: int | None = None

    def run(self, options: Options) -> Outcome:
        """Fails on a warning too, which is how a query says that it fell back."""
        seconds = max(1, round(self.seconds * min(1.0, options.scale)))
        command = [find_program("pgbench"), "--no-vacuum", "--file=-", f"--protocol={self.protocol}"]
        command += [f"--time={seconds}", f"--client={self.clients}", f"--jobs={min(self.clients, options.cores)}"]
        command += [f"--random-seed={options.seed}", "--log"]
        command += [f"--rate={self.rate}"] if self.rate else []
        settings = [f"--{name}={value}".replace(" ", "\\ ") for name, value in self.settings.items()]
        environment = {**os.environ, "PGOPTIONS": " ".join([os.environ.get("PGOPTIONS", ""), *settings])}
        with tempfile.TemporaryDirectory(prefix="opencl_bench.") as folder:
            command.append(f"--log-prefix={Path(folder, 'log')}")
            done = subprocess.run(command, input=self.script, env=environment, capture_output=True, text=True)
            rate = re.search(r"^tps = ([\d.]+)", done.stdout, re.MULTILINE)
            if done.returncode != 0 or rate is None or "WARNING" in done.stderr:
                raise BenchError(f"pgbench failed: {done.stderr.strip():.2000}")
            lines = [line for log in Path(folder).iterdir() for line in log.read_text().splitlines()]
        clients: dict[str, list[float]] = defaultdict(list)
        for client, _, microseconds, *_ in map(str.split, lines):
            clients[client].append(int(microseconds) / 1000)
        return Outcome(float(rate[1]), [time for times in clients.values() for time in times[1:]])
