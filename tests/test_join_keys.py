"""The keys of a join are equal on the device exactly where PostgreSQL finds them equal."""

import pytest

from tests.support.joins import force_joins
from tests.support.oracle import check_answer, check_join
from tests.support.session import Session

# Each key is an expression of `g`: the same on both sides, or one for each.
KEYS = {
    "boolean": ["g % 2 = 0 AND g < 30"],
    "sparse bigint": ["hashint8extended(g, 0)"],
    "numerics of two scales": ["(g * 0.5)::numeric(6, 1)", "(g * 0.125)::numeric(9, 3)"],
    "numeric and integer": ["(g * 0.5)::numeric(6, 1)", "g"],
    "float": ["CASE g WHEN 21 THEN 'NaN' WHEN 22 THEN '-0' WHEN 23 THEN 0 WHEN 24 THEN 'inf' ELSE g / 3::float8 END"],
    "real and float": ["(g / 4.0)::real", "(g / 8.0)::float8"],
    "date": ["CASE g WHEN 21 THEN 'infinity' ELSE date '2024-01-01' + g END"],
    "timestamps": ["timestamptz '2024-01-01' + g * interval '1 h'", "timestamptz '2024-01-01' + g * interval '20 min'"],
    "time": ["time '12:00' + g * interval '1 s'"],
    "intervals spelled differently": ["g * interval '1 day'", "g * interval '24 h'"],
    "enum": ["(enum_range(NULL::samples.payment))[g % 5]"],
    "uuid": ["md5(g::text)::uuid"],
    "text and varchar": ["'é' || g", "('é' || g)::varchar(9)"],
    "padded characters": ["g::char(4)", "g::char(9)"],
    "bytea": ["int4send(g)"],
    "inet": ["'10.0.0.0'::inet + g"],
    "array": ["ARRAY[g, 1]"],
    "jsonb spelled differently": ["to_jsonb(g)", "to_jsonb(g * 1.0)"],
}


def create_sides(db: Session, left: str, right: str) -> None:
    """Tables `a` and `b` with an index, and `c`, which is `b` without one."""
    for table, key, first in (("a", left, 1), ("b", right, 20), ("c", right, 20)):
        db.run(f"""
            CREATE TABLE {table} AS SELECT row_number() OVER () AS id, CASE WHEN g % 19 > 0 THEN {key} END AS key
            FROM generate_series({first}, {first} + 60) g, generate_series(1, 2)""")
    db.run("CREATE INDEX ON a USING opencl (id, key); CREATE INDEX ON b USING opencl (id, key); ANALYZE a, b, c")


@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_types(db: Session, keys: list[str]) -> None:
    create_sides(db, keys[0], keys[-1])
    for side in "bc":
        check_join(db, f"SELECT a.id, s.id FROM a FULL JOIN {side} s ON a.key = s.key", "a", "s")
        check_join(db, f"SELECT count(*), sum(a.id) FROM a JOIN {side} s ON a.key = s.key WHERE s.id < 30", "a", "s")


@pytest.mark.parametrize("key_type", ["smallint", "integer", "bigint"])
def test_integers_of_any_width_never_wrap(db: Session, key_type: str) -> None:
    edges = "unnest('{-1, 0, 1, 32767, -32768, 65537, 65535, 4294967297, 4294967295, -9223372036854775808}'::int8[]) e"
    db.run_each(
        f"""CREATE TABLE facts AS SELECT e AS wide, CASE WHEN abs(e::numeric) < 2^31 THEN e::int END AS usual,
                   CASE WHEN e BETWEEN -32768 AND 32767 THEN e::int2 END AS narrow
            FROM {edges}, generate_series(1, 30);
            CREATE INDEX ON facts USING opencl (wide, usual, narrow);
            CREATE TABLE keys (key {key_type} PRIMARY KEY)""",
        f"""INSERT INTO keys SELECT e FROM {edges}
            WHERE e <> 1 AND abs(e + 0.5) < 2::numeric ^ (8 * pg_column_size(0::{key_type}) - 1)""",
        "VACUUM ANALYZE facts, keys",
    )
    for column in ("wide", "usual", "narrow"):
        check_join(db, f"SELECT key, count(*) FROM facts JOIN keys ON key = {column} GROUP BY 1")
        check_join(db, f"SELECT * FROM facts WHERE NOT EXISTS (SELECT FROM keys WHERE key = {column})")


def test_strings_that_are_long_or_equal_without_being_the_same(db: Session) -> None:
    db.run("CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    create_sides(
        db, "repeat('x', 290 + g % 30) || g % 2", "repeat(CASE WHEN g < 50 THEN 'x' ELSE 'X' END, 290 + g % 30) || 1"
    )
    for side in "bc":
        for collation in ("", "COLLATE caseless"):
            check_join(db, f"SELECT a.id, s.id FROM a JOIN {side} s ON a.key = s.key {collation}", "a", "s")


@pytest.mark.parametrize(
    "key",
    ["(CASE WHEN g = 25 THEN 'NaN' ELSE g * 0.5 END)", "repeat(g::text, CASE g WHEN 25 THEN 9000 ELSE 1 END)"],
    ids=["NaN", "a string larger than a page"],
)
def test_values_that_the_device_cannot_hold(db: Session, key: str) -> None:
    create_sides(db, key, key)
    force_joins(db)
    for side in "bc":
        check_answer(db, f"SELECT a.id, s.id FROM a JOIN {side} s USING (key)")
        check_answer(db, f"SELECT s.key, count(*) FROM a LEFT JOIN {side} s USING (id) GROUP BY 1")


def test_more_keys_than_a_hash_table_compares(db: Session) -> None:
    create_sides(db, "g", "g")
    keys = " AND ".join(f"a.key % {n} = b.key % {n}" for n in range(2, 12))
    check_join(db, f"SELECT a.id, b.id FROM a JOIN b ON {keys}", "a", "b")
