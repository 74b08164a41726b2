"""The column types, each with its edge values and a source of ordinary ones, as input text."""

import datetime
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from random import Random

Source = Callable[[Random], str]

PRELUDE = [
    "CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy')",
    # These two make the labels' order differ from the order of their OIDs.
    "ALTER TYPE mood ADD VALUE 'awful' BEFORE 'sad'",
    "ALTER TYPE mood ADD VALUE 'fine' AFTER 'ok'",
    "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
]
# Local days with a clock change: by an hour, at midnight, by 30 minutes, by a day, and back across midnight.
ZONE_CHANGES = {
    "UTC": ["1999-12-31", "1969-12-31"],
    "America/New_York": ["2021-03-14", "2021-11-07"],
    "America/Sao_Paulo": ["2018-11-04", "2018-02-18"],
    "Australia/Lord_Howe": ["2021-04-04", "2021-10-03"],
    "Pacific/Apia": ["2011-12-30"],
    "Asia/Kathmandu": ["1986-01-01"],
    "America/St_Johns": ["2006-10-29", "2006-04-02"],
    "America/Havana": ["2021-11-07"],
}
TIME_ZONES = list(ZONE_CHANGES)
CLOCK_CHANGES = [day for days in ZONE_CHANGES.values() for day in days]


@dataclass(frozen=True)
class Kind:
    """A column type with its test values.

    Kinds of one `family` can be compared with each other. A sum of the `extremes` overflows in some orders only.
    """

    base: str
    family: str
    ordinary: Source
    edges: tuple[str, ...] = ()
    extremes: tuple[str, ...] = ()
    typmod: str = ""
    collation: str = ""
    has_min: bool = True

    @property
    def collate(self) -> str:
        return f" COLLATE {self.collation}" if self.collation else ""

    @property
    def declaration(self) -> str:
        return f"{self.base}{self.typmod}{self.collate}"

    def any_value(self, rng: Random) -> str:
        special = self.edges + self.extremes
        return rng.choice(special) if special and rng.random() < 0.5 else self.ordinary(rng)


def split(values: str) -> tuple[str, ...]:
    return tuple(values.split("|"))


def whole(bits: int) -> Source:
    def source(rng: Random) -> str:
        span = 2 ** min(rng.choice([3, 7, 8, 15, 16, 31, 32, 63]), bits - 1)
        return str(rng.randrange(-span, span))

    return source


def integer_kind(base: str, bits: int) -> Kind:
    limit = 2 ** (bits - 1)
    steps = [0] + [2**power for power in (7, 8, 15, 16, 24, 31, 32, 53, 63)]
    near = {sign * step + offset for step in steps for sign in (1, -1) for offset in (-1, 0, 1)}
    edges = tuple(str(value) for value in sorted(near) if -limit <= value < limit)
    return Kind(base, "number", whole(bits), edges)


def decimal(digits: int, scales: tuple[int, ...]) -> Source:
    def source(rng: Random) -> str:
        span = 10 ** rng.randint(1, digits)
        return f"{Decimal(f'{rng.randrange(1 - span, span)}e-{rng.choice(scales)}'):f}"

    return source


def floating(rng: Random) -> str:
    if rng.random() < 0.5:
        return str(rng.randint(-400, 400) / rng.choice([1, 4, 10]))
    return repr(rng.uniform(-1, 1) * 10 ** rng.randint(-4, 6))


def moment(rng: Random) -> datetime.datetime:
    if rng.random() < 0.5:
        change = datetime.datetime.fromisoformat(rng.choice(CLOCK_CHANGES))
        return change + datetime.timedelta(minutes=30 * rng.randint(-30, 60))
    offset = datetime.timedelta(microseconds=rng.randrange(30 * 365 * 86400 * 10**6))
    return datetime.datetime.fromisoformat("1990-01-01") + offset


def near_day(day: str, kind: Kind) -> Source:
    """Returns a source of times so close together that small buckets hold several, often at or just before a bound."""

    def source(rng: Random) -> str:
        nudge = rng.choice([0, 0, -1, rng.randrange(900 * 10**6)])
        offset = datetime.timedelta(minutes=15 * rng.randint(-60, 120), microseconds=nudge)
        if kind.base == "date":
            return str((datetime.datetime.fromisoformat(day) + 30 * offset).date())
        return f"{datetime.datetime.fromisoformat(day) + offset}+00"

    return source


def word(length: int) -> Source:
    return lambda rng: "".join(rng.choices("aaabbABcéÉßz1 _%", k=rng.randint(0, length)))


def span_of_time(rng: Random) -> str:
    if rng.random() < 0.3:
        return f"{rng.randint(-(10**11), 10**12)} us"
    return f"{rng.randint(-2, 2)} mons {rng.randint(-31, 31)} days {rng.randint(-4, 4) * 12} hours"


def address(rng: Random) -> str:
    host = rng.choice([f"10.0.{rng.randrange(3)}.{rng.randrange(256)}", f"::{rng.randrange(256):x}"])
    return host + rng.choice(["", "", "/8", "/24"])


def document(rng: Random) -> str:
    scalar = rng.choice(["1", "1.0", "2.50", "2.5", '"1"', '"a"', "true", "null", str(rng.randrange(99))])
    return rng.choice(["{}", "[{}]", '{{"k": {}}}', '{{"k": [{}], "l": 1}}']).format(scalar)


def number_range(rng: Random) -> str:
    low, high = (f"{end}{rng.choice(['', '.0'])}" for end in sorted(rng.sample(range(-9, 9), 2)))
    return f"{rng.choice('[(')}{low},{high}{rng.choice('])')}"


FLOAT_EDGES = "0|-0|NaN|Infinity|-Infinity|1|-1|0.1|2.5|1e-45|-1e-45|1.1754944e-38"
TIMESTAMP_EDGES = split(
    "infinity|-infinity|4713-01-01 00:00:00+00 BC|0001-12-31 23:59:59.999999+00 BC"
    "|0001-01-01 00:00:00+00|1970-01-01 00:00:00+00|1999-12-31 23:59:59.999999+00"
    "|2000-01-01 00:00:00+00|294276-12-31 23:59:59.999999+00"
)
SHORT_TEXT = split("| |a|A|a |ab|aB|b|B|é|e\u0301|É|ß|ss|%|_|\\|'|\"|NULL|日本|😀")
LONG_TEXT = (*SHORT_TEXT, "prefix shared by two 1", "prefix shared by two 2", "ab" * 1500)

SMALLINT = integer_kind("smallint", 16)
INTEGER = integer_kind("integer", 32)
BIGINT = integer_kind("bigint", 64)
REAL = Kind(
    "real",
    "number",
    floating,
    split(FLOAT_EDGES),
    split("3.4028235e38|-3.4028235e38|16777216|16777218|9.223372e18"),
)
DOUBLE = Kind(
    "double precision",
    "number",
    floating,
    split(f"{FLOAT_EDGES}|5e-324|-5e-324|2.2250738585072014e-308|0.10000000149011612"),
    split("1.7976931348623157e308|-1.7976931348623157e308|9007199254740992|9223372036854775808"),
)
NUMERIC = Kind(
    "numeric",
    "number",
    decimal(9, (0, 1, 2, 2, 5)),
    split(
        "0|0.0|0.000|1|1.0|1.00|-1.0|2.5|2.50|0.1|NaN|Infinity|-Infinity|1e-30|1e60"
        "|9223372036854775807|9223372036854775808|-9223372036854775808|-9223372036854775809"
        "|1234567890123456789012345678901234567890|1234567890123456789012345678901234567891"
        "|0.1234567890123456789012345678901234567890|99999999999999999.99"
    ),
)
DATE = Kind(
    "date",
    "moment",
    lambda rng: str(moment(rng).date()),
    split(
        "infinity|-infinity|4713-01-01 BC|0001-12-31 BC|0001-01-01|1970-01-01|1999-12-31"
        "|2000-01-01|294276-12-31|294277-01-01|5874897-12-31"
    ),
)
TIMESTAMP = Kind("timestamp", "moment", lambda rng: str(moment(rng)), TIMESTAMP_EDGES)
TIMESTAMPTZ = Kind("timestamptz", "moment", lambda rng: f"{moment(rng)}+00", TIMESTAMP_EDGES)
INTERVAL = Kind(
    "interval",
    "interval",
    span_of_time,
    split("0|1 day|24 hours|1 mon|30 days|1 day -24 hours|1 us|296000 y|178000000 y|-178000000 y"),
)
BOOLEAN = Kind("boolean", "boolean", lambda rng: rng.choice("tf"))
TEXT = Kind("text", "text", word(10), LONG_TEXT)
CASELESS = Kind("text", "text", word(3), SHORT_TEXT, collation="caseless")

INTEGERS = (SMALLINT, INTEGER, BIGINT)
FLOATS = (REAL, DOUBLE)
NUMBERS = (*INTEGERS, *FLOATS, NUMERIC)
MOMENTS = (DATE, TIMESTAMP, TIMESTAMPTZ)
JOIN_KEYS = (*INTEGERS, *INTEGERS, TEXT, DATE)
# So near the ends of time that a bucket or a cast can overflow.
FAR_MOMENTS = {value for kind in MOMENTS for value in kind.edges if value.startswith(("4713-", "29427", "5874897-"))}
KINDS = (
    *NUMBERS,
    *MOMENTS,
    INTEGER,
    BOOLEAN,
    TEXT,
    CASELESS,
    Kind("numeric", "number", decimal(7, (2,)), split("0|9999999999.99|NaN"), typmod="(12, 2)"),
    Kind("numeric", "number", decimal(30, (8,)), split("0|0.00000001"), typmod="(38, 8)"),
    Kind("text", "text", word(6), LONG_TEXT, collation='"en-x-icu"'),
    Kind("varchar", "text", word(8), SHORT_TEXT, typmod="(8)"),
    Kind("bpchar", "text", word(5), SHORT_TEXT, typmod="(5)"),
    Kind("bpchar", "text", word(3), SHORT_TEXT),
    Kind("mood", "mood", lambda rng: rng.choice(["awful", "sad", "ok", "fine", "happy"])),
    Kind(
        "uuid",
        "uuid",
        lambda rng: str(uuid.UUID(int=rng.getrandbits(rng.choice([4, 64, 128])))),
        ("0" * 32, "f" * 32, "7" + "f" * 31, "8" + "0" * 31),
        has_min=False,
    ),
    Kind("inet", "inet", address, split("0.0.0.0/0|255.255.255.255|::/0|::ffff:10.0.0.1")),
    Kind(
        "bytea",
        "bytea",
        lambda rng: "\\x" + bytes(rng.choices(b"\x00 a\x80\xff", k=rng.randint(0, 4))).hex(),
        ("", " ", "ab" * 6000),
        has_min=False,
    ),
    Kind("name", "name", word(6), (*SHORT_TEXT, "x" * 63), has_min=False),
    Kind(
        "timetz",
        "timetz",
        lambda rng: f"{rng.randrange(24)}:{rng.choice(['00', '30'])}{rng.randint(-2, 2):+03}",
        split("00:00+15|24:00-15"),
    ),
    Kind("jsonb", "jsonb", document, split('{}|[]|""|0|0.0|[[]]|{"": null}'), has_min=False),
    Kind("numrange", "numrange", number_range, split("empty|(,)|[0,]|[0.0,Infinity]"), has_min=False),
    Kind(
        "time",
        "time",
        lambda rng: str(moment(rng).time()),
        split("00:00|00:00:00.000001|23:59:59.999999|24:00"),
    ),
    INTERVAL,
    Kind(
        "money",
        "money",
        decimal(8, (2,)),
        split("0|0.01|-0.01"),
        split("92233720368547758.07|-92233720368547758.08"),
    ),
    Kind(
        "oid",
        "oid",
        lambda rng: str(rng.getrandbits(rng.choice([4, 16, 32]))),
        split("0|1|2147483647|2147483648|4294967295"),
    ),
)


def has_one_spelling(kind: Kind) -> bool:
    """Whether equal values always look the same, so that it does not matter which row gives a key or a minimum."""
    if kind.base == "numeric":
        return bool(kind.typmod)
    return kind not in (*FLOATS, CASELESS) and kind.base not in ("bpchar", "interval", "jsonb", "numrange")
