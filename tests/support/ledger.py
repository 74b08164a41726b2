"""A table whose row count and total never change, whatever its writers do."""

from random import Random

from tests.support.background import Step
from tests.support.oracle import check_aggregate, check_scan
from tests.support.session import Session
from tests.support.tables import check_index

ACCOUNTS = 20_000
TOTALS = "SELECT count(*), sum(balance) FROM ledger WHERE branch <> 5"
GROUPED = "SELECT sum(n)::bigint, sum(s)::bigint FROM (SELECT count(*) n, sum(balance) s FROM ledger GROUP BY branch) g"
SCANNED = "SELECT count(*), sum(balance) FROM (SELECT balance FROM ledger WHERE branch <> 5 OFFSET 0) s"
CALLED = "SELECT count(*), sum(balance) FROM cl_select(NULL::ledger, 'branch', '<>', 5)"
READS = (TOTALS, GROUPED, SCANNED, CALLED)
INVARIANT = [(ACCOUNTS, ACCOUNTS * 100)]


def create_ledger(session: Session) -> None:
    """Branches are even, so that the reads match every row and yet must ask the device. A few accounts have
    notes that make their entries larger than a page."""
    session.run_each(
        """CREATE TABLE ledger (id int PRIMARY KEY, branch int, balance int, note text, spare int)
           WITH (fillfactor = 80)""",
        f"""INSERT INTO ledger SELECT g, g % 10 * 2, 100, CASE WHEN g % 250 = 0 THEN repeat(g || 'note', 800) END
            FROM generate_series(0, {ACCOUNTS - 1}) g""",
        "CREATE INDEX ledger_cl ON ledger USING opencl (branch, balance, note, upper(note))",
        "VACUUM ANALYZE ledger",
    )


def writer(number: int, writers: int, seed: int) -> Step:
    """Returns a step that runs one transaction in this writer's share of the accounts. A quarter are rolled back."""
    rng = Random(f"{seed}/{number}")
    share = ACCOUNTS // writers

    def step(session: Session) -> None:
        width = rng.choice([1, 1, 20, 1000])
        first = number * share + rng.randrange(share - 2 * width)
        rows = f"id BETWEEN {first} AND {first + 2 * width - 1}"
        transfer = f"CASE WHEN id < {first + width} THEN 1 ELSE -1 END * {rng.randint(1, 50)}"
        change = rng.choice(
            [
                f"UPDATE ledger SET balance = balance + {transfer} WHERE {rows}",
                f"UPDATE ledger SET spare = {first} WHERE {rows}",
                f"WITH gone AS (DELETE FROM ledger WHERE {rows} RETURNING *) "
                f"INSERT INTO ledger SELECT id, (branch + 2) % 20, balance + {transfer}, note FROM gone",
            ]
        )
        if rng.random() < 0.25:
            session.run(f"BEGIN; UPDATE ledger SET balance = 0 WHERE {rows}; {change}; ROLLBACK")
        else:
            session.run(change)

    return step


def vacuum(session: Session) -> None:
    # Truncation would wait for seconds for a lock that the other sessions never leave free.
    session.run("VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) ledger")
    session.run("SELECT pg_sleep(0.05)")


def compact(session: Session) -> None:
    session.run("SELECT cl_compact('ledger_cl')")
    session.run("SELECT pg_sleep(0.05)")


def check_ledger(session: Session) -> None:
    """Checks the index and the answers. No writer may be running."""
    check_index(session, "ledger_cl")
    for sql in READS:
        assert session.rows(sql) == INVARIANT, sql
    check_aggregate(session, "SELECT branch, count(*), sum(balance), min(balance) FROM ledger GROUP BY branch")
    check_aggregate(session, "SELECT count(DISTINCT note), max(note) FROM ledger WHERE upper(note) LIKE '%50NOTE'")
    check_scan(session, "SELECT * FROM ledger WHERE branch = 4 AND balance >= 100")
