"""Queries that are read through a cursor, and writes WHERE CURRENT OF."""

from random import Random

from tests.generator.data.dimensions import Dimension
from tests.generator.sql.clauses import maybe_condition, where
from tests.generator.sql.deterministic import Selects
from tests.generator.sql.predicates import Predicates
from tests.generator.sql.query import Query

COUNTS = [1, 1, 2, 3, 10, 100]
# A cursor shows none of the changes that its transaction makes after DECLARE.
WRITES = ["DELETE FROM t WHERE id IN (2, 30, 100)", "UPDATE t SET c0 = NULL WHERE id IN (3, 31, 101)"]
# Another query uses the device while the cursor is open.
READ = "DO $$ BEGIN PERFORM count(*) FROM t WHERE id % 4 <> 0 AND id > 5; END $$"


def _forward(rng: Random) -> list[str]:
    return [f"FETCH {rng.choice(COUNTS)} FROM c" for _ in range(rng.randint(1, 3))]


def _scrolling(rng: Random) -> list[str]:
    def step() -> str:
        count = rng.choice(COUNTS)
        moves = [f"FORWARD {count}", f"BACKWARD {count}", f"ABSOLUTE {count}", f"RELATIVE -{count}", "PRIOR", "LAST"]
        return f"{rng.choice(['FETCH', 'FETCH', 'FETCH', 'MOVE'])} {rng.choice(moves)} FROM c"

    return [*_forward(rng), *(step() for _ in range(rng.randint(1, 4)))]


def cursor(predicates: Predicates, dimensions: list[Dimension]) -> Query:
    """Every row is fetched in the end. Only a cursor that is declared SCROLL moves backward."""
    rng = predicates.rng
    predicates.operands.prepared = False
    select = Selects(predicates, dimensions).any()
    # A join may repeat a row, and the check needs an order to tell the copies apart.
    ordered = bool(select.window) or " JOIN " in select.source or rng.random() < 0.2
    scroll, hold = rng.choice(["", "NO SCROLL", "SCROLL", "SCROLL"]), rng.random() < 0.3
    fetches = _scrolling if scroll == "SCROLL" else _forward

    steps = fetches(rng)
    steps += ["COMMIT"] if hold else rng.choice([[], [READ], [rng.choice(WRITES)]])
    steps += [*fetches(rng), *(["MOVE ABSOLUTE 0 FROM c"] if scroll == "SCROLL" else []), "FETCH ALL FROM c", "CLOSE c"]
    rows = select.of(", ".join(select.outputs), ordered)
    sql = f"DECLARE c {scroll} CURSOR {'WITH' if hold else 'WITHOUT'} HOLD FOR {rows}"
    features = {scroll or "NO SCROLL", *(["WITH HOLD"] if hold else [])}
    return Query("cursor", sql, features=features, steps=steps, order=select.order if ordered else "")


def current_of(predicates: Predicates) -> Query:
    """Each write returns the id that was fetched last. It raises an error if the cursor has run out of rows."""
    rng = predicates.rng
    predicates.operands.prepared = False
    rows = f"SELECT id FROM t{where(predicates, *maybe_condition(predicates, 0.8))}"
    steps = []
    for _ in range(rng.choice([1, 1, 2])):
        write = rng.choice(["DELETE FROM t", "UPDATE t SET spare = 1", "UPDATE t SET c0 = NULL"])
        count = rng.choice([1, 1, 2, predicates.table.size // 3 + 1])
        steps += [f"FETCH {count} FROM c", f"{write} WHERE CURRENT OF c RETURNING id"]
    locking = " FOR UPDATE" if rng.random() < 0.1 else ""
    sql = f"DECLARE c {rng.choice(['', 'NO SCROLL'])} CURSOR FOR {rows}{locking}"
    features = {"partitioned" if predicates.table.partitioned else "plain"}
    return Query("current of", sql, features=features, steps=[*steps, "FETCH ALL FROM c"], raises=("24000",))
