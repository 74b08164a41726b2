"""A box count over clustered points, with 16 of each coordinate's 64 bits on the device."""

from random import Random

from bench.comparison import Comparison, compare
from bench.datasets.points import LATITUDE, LONGITUDE, TOWNS, Axis, Points
from bench.device import read_memory, release_context
from bench.profile import profile
from bench.provisioning import Need
from bench.run import Run
from bench.targets import Target

NEED = Need(Points, ("latitude", "longitude"))

_DEVICE_BITS = 16


def _range(axis: Axis, town: int, random: Random) -> str:
    """Quoted, so that DuckDB does not read the bounds as decimals and round them twice."""
    low, high = axis.centre(town) - random.uniform(0.1, 5), axis.centre(town) + random.uniform(0.1, 5)
    return f"BETWEEN '{low:.6f}'::float8 AND '{high:.6f}'::float8"


def _query(random: Random) -> str:
    town = random.randrange(TOWNS // 2)
    return f"""
        SELECT count(*) FROM points
        WHERE latitude {_range(LATITUDE, town, random)} AND longitude {_range(LONGITUDE, town, random)}"""


def points(run: Run) -> None:
    dataset = Points(run.options.scale)
    index = run.table(NEED).index_name("opencl")
    if run.opencl is not None:
        run.admin.execute(f"ALTER INDEX {index} SET (device_bits = {_DEVICE_BITS})")
        release_context(run.opencl)
        run.prewarm(index)
    medians = compare(run, Comparison(_query, over_postgres=Target(gpu=100), over_duckdb=Target(gpu=3)))
    if run.opencl is not None:
        memory = read_memory(run.opencl)
        run.report.figure("raw columns", dataset.raw_bytes / 1e6, "MB")
        run.report.figure("resident on the device", memory.resident / 1e6, "MB")
        run.report.figure("all device buffers", memory.allocated / 1e6, "MB")
        share = 100 * memory.resident / dataset.raw_bytes
        run.report.figure("device bytes over raw bytes", share, "%", Target(gpu=25, is_ceiling=True))
    profile(run, _query, medians)
