"""Time buckets, as dashboard tools write them. In each template a ? stands for the column."""

from tests.generator.dashboards.inputs import Inputs, has_far_moments
from tests.generator.dashboards.sources import Source
from tests.generator.sql.expressions import ORIGINS, STRIDES, Expression

GRAFANA = [f"floor(extract(epoch from ?)/{width})*{width}" for width in (10, 60, 300, 300, 3600, 86400)]
GRAFANA += ["floor(extract(epoch from ?)/0.5)*0.5", "to_timestamp(floor(extract(epoch from ?)/300)*300)"]
SUPERSET_DAYS = [f"DATE_TRUNC('{unit}', ?)" for unit in ("day", "week", "month", "quarter")]
SUPERSET = [
    *(f"DATE_TRUNC('hour', ?) + INTERVAL '{n} minutes' * FLOOR(EXTRACT(MINUTE FROM ?) / {n})" for n in (5, 15, 15, 30)),
    *(f"DATE_TRUNC('minute', ?) + INTERVAL '{n} seconds' * FLOOR(EXTRACT(SECOND FROM ?) / {n})" for n in (5, 5, 30)),
    "DATE_TRUNC('second', ?)",
]
METABASE = [
    *["CAST(DATE_TRUNC('week', ? + INTERVAL '1 day') AS timestamp) + INTERVAL '-1 day'"] * 3,
    "DATE_TRUNC('week', ? + INTERVAL '1 day') + INTERVAL '-1 day'",
    "CAST(DATE_TRUNC('week', CAST(? AS timestamp) + INTERVAL '2 day') + INTERVAL '-2 day' AS date)",
    "DATE_TRUNC('month', CAST(? AS timestamp))",
    "CAST(? AS date)",
    "CAST(extract(dow from ?) AS integer) + 1",
]
FORMATS = [
    "YYYY-MM",
    "YYYY-MM",
    "YYYY-MM-DD",
    "IYYY-IW",
    'YYYY "Q"Q',
    "Mon YYYY",
    "FMDay",
    "HH24:MI",
    "YYYY-MM-DD HH24",
]


def time_bucket(source: Source) -> Expression:
    """Returns a bucket of some column, named after the tool or the function that it comes from."""
    rng, column = source.rng, Inputs(source).ordinary_moment(chance=0.3)
    origin = f"{'timestamp' if column.kind.base == 'timestamp' else 'timestamptz'} '{rng.choice(ORIGINS)}'"
    templates = {
        "Grafana": GRAFANA,
        "Superset": SUPERSET_DAYS if column.kind.base == "date" else SUPERSET,
        "Metabase": METABASE,
        "date_bin": [f"date_bin('{stride}', ?, {origin})" for stride in ("10 seconds", *STRIDES)],
        "to_char": [f"to_char(?, '{text}')" for text in FORMATS],
    }
    name = rng.choice(list(templates))
    return Expression(name, column, f"({rng.choice(templates[name])})", has_far_moments(column))
