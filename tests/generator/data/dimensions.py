"""The dimension tables `s0` to `s4`, to which the fact table `t` is joined, as the statements that make them."""

from dataclasses import dataclass
from random import Random

from tests.generator.data.kinds import CASELESS, INTEGERS, JOIN_KEYS, KINDS, MOMENTS, NUMBERS, TEXT, Kind
from tests.generator.data.literals import Value, array_text, quote
from tests.generator.data.operands import Operands
from tests.generator.data.tables import DEVICE_BITS, Column, Table, max_frequency

DIMENSIONS = 5
MOST_KEYS = 1500
# With so many added rows a dimension is read from its opencl index alone. Few rows of `t` match their keys.
PADDING = 13_000
PADDING_KEYS = {"text": "'padding ' || g", "date": "date '2100-01-01' + g"} | {k.base: "2000 + g" for k in INTEGERS}
LOCAL_MOMENTS = [kind for kind in MOMENTS if kind.base != "timestamptz"]


@dataclass
class Dimension:
    """A table whose `key` matches the `foreign_key` of `t`.

    `rows` is an upper estimate. No two tables share a column name.
    """

    name: str
    foreign_key: Column
    key: Column
    attributes: list[Column]
    rows: int
    has_primary_key: bool
    is_indexed: bool
    statements: list[str]

    @property
    def serial(self) -> str:
        """The integer column that numbers its rows."""
        return self.name.replace("s", "row")

    @property
    def join_condition(self) -> str:
        return f"{self.foreign_key.ref} = {self.key.name}"

    @property
    def columns(self) -> list[Column]:
        return [self.key, *self.attributes, *self.attributes]


def random_dimensions(rng: Random, table: Table) -> list[Dimension]:
    return [_dimension(rng, table, number, table.has_large_dimensions) for number in range(DIMENSIONS)]


def _dimension(rng: Random, table: Table, number: int, large: bool) -> Dimension:
    name = f"s{number}"
    usual = [column for column in table.columns if column.kind in JOIN_KEYS]
    foreign_key = rng.choice(usual if rng.random() < 0.5 else table.columns)
    key_kind = _key_kind(rng, foreign_key.kind)
    keys = _keys(rng, foreign_key, key_kind)
    key = _column(f"k{number}", key_kind, [key for key in keys if key is not None] or [key_kind.ordinary(rng)])
    attributes = [_attribute(rng, f"a{number}"), _second_key(rng, f"b{number}", rng.choice(table.data_columns))]

    [uniqueness] = rng.choices(["PRIMARY KEY", "UNIQUE", "in fact", "duplicates"], [5, 2, 2, 9])
    if uniqueness == "PRIMARY KEY":
        keys = [key for key in keys if key is not None]
    constraint = uniqueness if uniqueness.isupper() else ""
    arrays = [f"{quote(array_text(keys))}::{key_kind.base}[]"]
    arrays += [f"{quote(array_text(a.draw(rng) for _ in keys))}::{a.stored_as}[]" for a in attributes]
    declarations = [f"{key.name} {key_kind.base}{key_kind.collate} {constraint}"]
    declarations += [f"{a.name} {a.declaration}" for a in attributes]
    rows = f"SELECT DISTINCT ON (k{key_kind.collate}) * FROM unnest({', '.join(arrays)}) AS source (k, a, b)"
    statements = [
        f"CREATE TABLE {name} ({', '.join(declarations)}, row{number} serial)",
        f"INSERT INTO {name}\n{rows}",
    ]
    count, copies = len(set(keys)), 1
    if uniqueness == "duplicates":
        every, copies = rng.choice([1, 2, 5]), rng.choice([2, 2, 4])
        statements.append(
            f"INSERT INTO {name} SELECT {key.name}, a{number}, b{number} FROM {name}, generate_series(2, {copies})"
            f" WHERE row{number} % {every} = 0"
        )
        count += count * (copies - 1) // every
    if large and key_kind.base in PADDING_KEYS:
        cycles = [
            f"({quote(array_text([*a.values, None]))}::{a.stored_as}[])[1 + g % {len(a.values) + 1}]"
            for a in attributes
        ]
        padding = f"SELECT {PADDING_KEYS[key_kind.base]}, {', '.join(cycles)} FROM generate_series(1, {PADDING}) g"
        statements.append(f"INSERT INTO {name}\n{padding} ON CONFLICT DO NOTHING")
        count += PADDING
    key.origin, key.max_frequency = foreign_key.origin, copies / max(copies, count)
    [index] = ["whole"] if large else rng.choices(["whole", "without serial", "none"], [15, 1, 4])
    if index != "none":
        serial = f", row{number}" if index == "whole" else ""
        bits = f" WITH (device_bits = {rng.choice(DEVICE_BITS)})" if rng.random() < 0.2 else ""
        statements.append(f"CREATE INDEX ON {name} USING opencl ({key.name}, a{number}, b{number}{serial}){bits}")
    if large:
        statements.append(f"VACUUM ANALYZE {name}")
    if rng.random() < 0.3:
        statements.append(f"DELETE FROM {name} WHERE row{number} % 13 < {rng.randint(1, 4)}")
        statements.append(f"UPDATE {name} SET a{number} = NULL WHERE row{number} % 7 = 0")
    statements += rng.choice([[], [f"ANALYZE {name}"], [f"VACUUM ANALYZE {name}"], [f"VACUUM ANALYZE {name}"]])
    return Dimension(
        name, foreign_key, key, attributes, count, uniqueness == "PRIMARY KEY", index == "whole", statements
    )


def _key_kind(rng: Random, kind: Kind) -> Kind:
    """Chooses the type of a key, mostly from the operator family of the foreign key's `kind`.

    A text key has the default collation, so that the collation in `t` decides. `relations.are_joinable` says why a
    caseless key and a timestamptz keep their type.
    """
    if kind is CASELESS:
        return kind
    if kind.family == "text":
        return TEXT if kind.collation or rng.random() < 0.3 else kind
    if kind in INTEGERS:
        return rng.choice(INTEGERS * 20 + NUMBERS)
    return rng.choice(LOCAL_MOMENTS) if kind in LOCAL_MOMENTS and rng.random() < 0.2 else kind


def _keys(rng: Random, foreign_key: Column, kind: Kind) -> list[Value]:
    """Many of the foreign key's values, a few that it lacks, and a few NULLs."""
    count = min(MOST_KEYS, rng.choice([1, 2, 2, 4]) * len(foreign_key.values) + 2)
    operands = Operands(rng, prepared=False)
    return [] if rng.random() < 0.04 else [operands.value_as(foreign_key, kind) for _ in range(count)]


def _attribute(rng: Random, name: str) -> Column:
    kind = rng.choice(KINDS if rng.random() < 0.5 else JOIN_KEYS)
    values = [kind.ordinary(rng) for _ in range(rng.choice([2, 5, 5, 40]))]
    if rng.random() < 0.4:
        values += rng.sample(kind.edges, min(3, len(kind.edges)))
    column = _column(name, kind, values)
    column.null_share = rng.choice([0, 0, 0.2])
    return column


def _second_key(rng: Random, name: str, original: Column) -> Column:
    """Returns a column that repeats some values of a column of `t`, to which other dimensions may refer too."""
    column = _column(name, original.kind, rng.choices(original.values, k=rng.choice([2, 5, 40])))
    column.origin, column.null_share = original.origin, rng.choice([0, 0.2])
    return column


def _column(name: str, kind: Kind, values: list[str]) -> Column:
    column = Column(name, kind, values, kind.declaration, kind.base, name, name, origin=name)
    column.max_frequency = max_frequency(values)
    return column
