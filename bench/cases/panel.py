"""A Grafana panel: five-minute averages for 8 of 1,000 hosts, over a week."""

from datetime import timedelta
from random import Random

from bench.comparison import Comparison
from bench.datasets.readings import HOSTS, SPAN, START, Readings
from bench.provisioning import Need
from bench.pushdown import aggregation, compare_pushdown
from bench.run import Run
from bench.targets import Target

NEED = Need(Readings, ("taken", "host", "usage"))


def _query(random: Random) -> str:
    start = START + timedelta(seconds=random.randint(-600, 600))
    hosts = ", ".join(f"'host_{number}'" for number in random.sample(range(HOSTS), 8))
    return f"""
        SELECT floor(extract(epoch FROM taken) / 300) * 300 AS "time", host, avg(usage) FROM readings
        WHERE taken BETWEEN '{start}' AND '{start + SPAN}' AND host IN ({hosts})
        GROUP BY 1, 2 ORDER BY 1, 2"""


def panel(run: Run) -> None:
    run.prepare(NEED)
    # Few repeats, because comparing answers of 16,000 rows takes far longer than getting them.
    comparison = Comparison(
        _query, over_postgres=Target(gpu=300), over_duckdb=Target(gpu=10), float_columns=(2,), most_repeats=11
    )
    compare_pushdown(run, comparison, aggregation)
