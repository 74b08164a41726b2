"""Random values as DuckDB expressions. Each is a function of a number and a name, so shares can be made anywhere."""

import zlib
from collections.abc import Sequence


def bits(number: str, name: str) -> str:
    """63 random bits. Draws under different names are independent."""
    return f"(hash(({number})::bigint + {zlib.crc32(name.encode()) << 30}) >> 1)::bigint"


def below(count: int, number: str, name: str) -> str:
    return f"({bits(number, name)} % {count})"


def chance(probability: float, number: str, name: str) -> str:
    return f"({bits(number, name)} < {int(probability * (2**63 - 1))})"


def skewed(count: int, number: str, name: str, flatness: float = 1) -> str:
    """A rank below `count`, where rank r is about as likely as 1 / (r + flatness)."""
    uniform = f"{bits(number, name)}::double / {2.0**63}::double"
    return f"least({count - 1}, floor({flatness} * (pow({count / flatness + 1}::double, {uniform}) - 1))::bigint)"


def pick(values: Sequence[object], index: str) -> str:
    return f"{list(values)}[1 + {index}]"
