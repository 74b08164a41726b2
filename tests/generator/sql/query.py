"""A generated query, with what is needed to judge its answer and its plan."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.generator.data.literals import Value, quote
from tests.generator.sql.aggregates import Call
from tests.support.plans import Plan


@dataclass(frozen=True)
class Alternatives:
    """`sql` gives each row that an answer may hold, followed by a number that it shares with those that may replace it.

    If `may_repeat`, one row may replace several, as in INTERSECT ALL.
    """

    sql: str
    is_ordered: bool
    may_repeat: bool = False


@dataclass
class Query:
    """`plain_sql` asks PostgreSQL the same; an aggregate's `source` is all from FROM up to its `order`.

    `on_device` says whether a plan gives the device what this shape of query is about. `features` are tallied too.
    `fallible` says that rows may raise various errors, and `cautious_sql` tests such a condition after all others.
    For a query with a limit, `ranking_sql` gives all rows, each named by its first column and followed by its rank.
    `raises` holds the SQLSTATEs of an error that is the same whichever row or plan comes first.

    `setup` runs before the query, in a transaction that is rolled back. `steps` use the cursor that `sql` declares.
    """

    shape: str
    sql: str
    on_device: Callable[[Plan], object] | None = None
    plain_sql: str = ""
    parameters: list[tuple[str, Value]] = field(default_factory=list)
    features: set[str] = field(default_factory=set)
    keys: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    source: str = ""
    with_clause: str = ""
    order: str = ""
    fallible: bool = False
    cautious_sql: str = ""
    ranking_sql: str = ""
    alternatives: Alternatives | None = None
    raises: tuple[str, ...] = ()
    setup: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)

    @property
    def in_transaction(self) -> bool:
        return bool(self.setup or self.steps)

    def statements(self, sql: str) -> tuple[list[str], str]:
        """What sets up the transaction and prepares `sql` for this query's parameters, and what then runs it."""
        before = ["BEGIN", *self.setup] if self.in_transaction else []
        if not self.parameters:
            return before, sql
        types = ", ".join(type_name for type_name, _ in self.parameters)
        values = ", ".join(quote(value) for _, value in self.parameters)
        return [*before, "DEALLOCATE ALL", f"PREPARE q({types}) AS {sql}"], f"EXECUTE q({values})"
