"""cl_filter on a stored array of ten million elements (fewer below scale 1), against unnest, WHERE and array_agg."""

from functools import partial
from random import Random

from bench.comparison import Comparison, compare
from bench.run import Run
from bench.targets import at_least

_ELEMENTS = 10_000_000
_VALUE_LIMIT = 1_000_000

# Each gives values scattered between 0 and _VALUE_LIMIT.
_SCATTERED = f"(hashint4(n) & 2147483647) % {100 * _VALUE_LIMIT}"
_VALUES = {
    "int8": f"({_SCATTERED} / 100)::int8",
    "float8": f"({_SCATTERED})::float8 / 100",
    "numeric": f"({_SCATTERED}) * 0.01",
}

_ON_DEVICE = "cl_filter(elements, '<', {bound})"
_IN_SQL = "(SELECT array_agg(element) FROM unnest(elements) AS element WHERE element < {bound})"


def _query(expression: str, table: str, element_type: str, random: Random) -> str:
    """Keeps about a tenth of the elements. Their hash, which depends on order, stands in for sending them all."""
    bound = f"{round(random.uniform(0.09, 0.11) * _VALUE_LIMIT)}::{element_type}"
    return f"""
        SELECT cardinality(kept), hash_array(kept)
        FROM (SELECT {expression.format(bound=bound)} AS kept FROM {table} OFFSET 0) AS filtered"""


def arrays(run: Run) -> None:
    count = max(1000, round(_ELEMENTS * min(1.0, run.options.scale)))
    for element_type, value in _VALUES.items():
        run.report.section(f"{count:,} elements of {element_type}")
        with run.scratch_table("arrays") as table:
            # Uncompressed, or decompression would be most of both timings.
            run.admin.execute(f"""
                CREATE UNLOGGED TABLE {table} (elements {element_type}[]);
                ALTER TABLE {table} ALTER elements SET STORAGE EXTERNAL;
                INSERT INTO {table} SELECT ARRAY(SELECT {value} FROM (SELECT generate_series(1, {count})) AS s (n))""")
            comparison = Comparison(
                partial(_query, _ON_DEVICE, table, element_type),
                plain_query=partial(_query, _IN_SQL, table, element_type),
                over_postgres=at_least(5),
                with_duckdb=False,
                may_upload=True,
            )
            compare(run, comparison)
