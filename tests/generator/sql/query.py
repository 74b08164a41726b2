"""A generated query, with what is needed to judge its answer and its plan."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.generator.data.literals import Value, quote
from tests.generator.sql.aggregates import Call
from tests.support.plans import Plan


@dataclass(frozen=True)
class Alternatives:
    """Describes the rows that tie, so that any of them may stand in an answer.

    `sql` returns each row that an answer may hold, followed by a number that it shares with the rows that may replace
    it. If `may_repeat` is set, one row may replace several, as in INTERSECT ALL.
    """

    sql: str
    is_ordered: bool
    may_repeat: bool = False


@dataclass
class Query:
    shape: str
    sql: str
    # Tells whether a plan gives the device the work that this shape is meant to test.
    on_device: Callable[[Plan], object] | None = None
    # The same query for PostgreSQL alone, which differs where `sql` calls a function of the extension.
    plain_sql: str = ""
    parameters: list[tuple[str, Value]] = field(default_factory=list)
    # Coverage is counted for each feature, as well as for the shape.
    features: set[str] = field(default_factory=set)
    # The next five are the parts of an aggregate query. `source` is the text from FROM up to ORDER BY.
    keys: list[str] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    source: str = ""
    with_clause: str = ""
    order: str = ""
    # Whether different rows may raise different errors.
    fallible: bool = False
    # The same query, but with a condition that may raise an error tested after all the others.
    guarded_sql: str = ""
    # For a query with a limit, this returns all rows. The first column identifies a row, and the last is its rank.
    ranking_sql: str = ""
    alternatives: Alternatives | None = None
    # The SQLSTATEs of an error that is the same whichever row raises it.
    raises: tuple[str, ...] = ()
    # These statements run before the query, in a transaction that is rolled back.
    setup: list[str] = field(default_factory=list)
    # These statements use the cursor that `sql` declares.
    steps: list[str] = field(default_factory=list)

    @property
    def in_transaction(self) -> bool:
        return bool(self.setup or self.steps)

    def statements(self, sql: str) -> tuple[list[str], str]:
        """Returns the statements that begin the transaction and prepare `sql`, and the statement that runs it."""
        before = ["BEGIN", *self.setup] if self.in_transaction else []
        if not self.parameters:
            return before, sql
        types = ", ".join(type_name for type_name, _ in self.parameters)
        values = ", ".join(quote(value) for _, value in self.parameters)
        return [*before, "DEALLOCATE ALL", f"PREPARE q({types}) AS {sql}"], f"EXECUTE q({values})"
