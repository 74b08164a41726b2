"""What a suite is: its queries, the means that are taken over them, and their targets."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from bench.comparison import Query
from bench.targets import NO_TARGET, Target

OPENCL, POSTGRES, DUCKDB = "opencl_ext", "PostgreSQL", "DuckDB"
PEERS = (POSTGRES, DUCKDB)


@dataclass(frozen=True)
class SuiteQuery:
    """`speed_ups` has a target for each peer, and `time` is one for opencl_ext's milliseconds.

    `in_duckdb` maps pieces of the query's text to DuckDB's spelling. `settings` hold in PostgreSQL while it runs.
    """

    name: str
    write: Query
    speed_ups: Mapping[str, Target] = field(default_factory=dict)
    time: Target = NO_TARGET
    in_duckdb: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, str] = field(default_factory=dict)

    def spell(self, sql: str, engine: str) -> str:
        """Translates one of the query's statements into that engine's dialect."""
        if engine == DUCKDB:
            for piece, spelling in self.in_duckdb.items():
                sql = sql.replace(piece, spelling)
        return sql


@dataclass(frozen=True)
class Subset:
    """The queries of one geometric mean."""

    title: str
    names: Collection[str]
    speed_ups: Mapping[str, Target] = field(default_factory=dict)


@dataclass(frozen=True)
class Suite:
    """Queries and their means.

    `is_portable` says that each query means the same in DuckDB, so that an error or a different answer there fails the
    query.
    """

    queries: Sequence[SuiteQuery]
    subsets: Sequence[Subset]
    wholly_on_device: Target = NO_TARGET
    is_portable: bool = True
