"""Stored samples of the index's formats: a table's file and its index's, with every kind of page and of column.

`python -m tests.support.sample` stores one of the format that the installed extension writes.
"""

import lzma
from pathlib import Path

from tests.support.cluster import Cluster, kernel_cache
from tests.support.tables import index_info

FOLDER = Path(__file__).parents[1] / "samples"
RELATIONS = ("sample", "sample_cl")

# The pages of an unlogged table name no place in the write-ahead log, so they fit any cluster. Both files hold the
# OIDs of the enum's labels, which must therefore be the same everywhere.
TABLE = """
    CREATE TYPE mood AS ENUM ('low', 'fair', 'high');
    UPDATE pg_enum SET oid = (1000000 + 2 * enumsortorder::int)::oid WHERE enumtypid = 'mood'::regtype;
    CREATE UNLOGGED TABLE sample (
        id int, small smallint, big bigint, price numeric, cash money, object oid, yes boolean, single real,
        double float8, day date, hour time, moment timestamp, instant timestamptz, span interval, name text,
        padded char(4), token uuid, mood mood)"""
INDEX = """
    CREATE INDEX sample_cl ON sample USING opencl
        (id, small, big, price, cash, object, yes, single, double, day, hour, moment, instant, span, name, padded,
         token, mood)"""

# Format 2 has a packed dictionary, types that are stored as images, and tail entries that are larger than a page. The
# long strings are compressed within their rows, so the table needs no file of TOAST.
ADDED = """
    ALTER TABLE sample
    ADD url text GENERATED ALWAYS AS ('https://example.org/pages/' || md5(id::text) || repeat('/index', 50)) STORED,
    ADD body text GENERATED ALWAYS AS (
        repeat('é' || id::text, CASE id % 45 WHEN 0 THEN 1500 WHEN 1 THEN 3000 END)) STORED,
    ADD address inet GENERATED ALWAYS AS (inet '10.0.0.0' + id % 300) STORED,
    ADD tags int[] GENERATED ALWAYS AS (ARRAY[id % 3, id % 5]) STORED"""
DEFINITIONS = {
    1: (TABLE, INDEX),
    2: (f"{TABLE}; {ADDED}", f"{INDEX.removesuffix(')')}, cl_columns(url, body, reverse(body), address, tags))"),
}


def rows(first: int, last: int) -> str:
    return f"""
        INSERT INTO sample
        SELECT g, nullif(g % 9, 0) - 4, g::bigint * g * g * 1000003,
               CASE g % 50 WHEN 0 THEN 'NaN' WHEN 1 THEN NULL WHEN 3 THEN g ELSE g * 0.25 END,
               (g % 40)::money, 4000000000 + g % 7, nullif(g % 3, 2) = 1,
               CASE g % 60 WHEN 0 THEN '-0' WHEN 1 THEN 'NaN' ELSE (g % 32 - 16) / 4::real END,
               CASE g % 70 WHEN 0 THEN '-Infinity' ELSE (g - 500) / 8::float8 END,
               CASE g % 80 WHEN 0 THEN 'infinity' ELSE date '2020-01-01' + g % 400 END,
               time '00:00' + g % 24 * interval '1 hour', timestamp '2020-01-01' + g * interval '1 minute',
               timestamptz '2020-01-01 00:00+00' + g % 10 * interval '1 hour', g % 5 * interval '1 month 1 day',
               CASE g % 90 WHEN 0 THEN repeat('long ', 60) || g WHEN 1 THEN NULL ELSE 'é' || g % 11 END,
               (g % 6)::text, md5((g % 4)::text)::uuid, (enum_range(NULL::mood))[1 + g % 4]
        FROM generate_series({first}, {last}) g"""


def _stop_at_files(cluster: Cluster) -> dict[str, Path]:
    with cluster.connect() as session:
        files = {name: cluster.data / session.value(f"SELECT pg_relation_filepath('{name}')") for name in RELATIONS}
    cluster.stop()
    return files


def restore(cluster: Cluster, version: int) -> None:
    """Gives a cluster without page checksums the table `sample` and its index `sample_cl`, as they were stored."""
    with cluster.connect() as session:
        session.run_each(*DEFINITIONS[version])
    for name, file in _stop_at_files(cluster).items():
        file.write_bytes(lzma.decompress((FOLDER / f"format-{version}" / f"{name}.xz").read_bytes()))
    cluster.start()


def store(cluster: Cluster) -> None:
    """Two segments with deletion masks, and a tail. The rows are frozen, so they need no transaction's status."""
    table, index = DEFINITIONS[max(DEFINITIONS)]
    with cluster.connect() as session:
        session.run_each(table, rows(1, 800), index, rows(801, 900), "DELETE FROM sample WHERE id % 30 = 11")
        session.run_each(
            "VACUUM (INDEX_CLEANUP ON) sample", rows(901, 1000), "VACUUM (FREEZE, INDEX_CLEANUP OFF) sample"
        )
        folder = FOLDER / f"format-{index_info(session, 'format_version', 'sample_cl')}"
    # A format's sample is never replaced.
    folder.mkdir(parents=True)
    for name, file in _stop_at_files(cluster).items():
        (folder / f"{name}.xz").write_bytes(lzma.compress(file.read_bytes()))


if __name__ == "__main__":
    with kernel_cache() as cache, Cluster(cache) as made:
        made.create(checksums=False)
        store(made)
