"""Two tables that agree under any one snapshot: each invoice has three lines, which add up to its total."""

from random import Random

from tests.support import live
from tests.support.background import Step
from tests.support.joins import force_joins
from tests.support.oracle import check_join, on_device
from tests.support.plans import explain
from tests.support.pushdown import device_joins
from tests.support.session import Session
from tests.support.tables import check_index

INVOICES = 4000
# Each query maps to the answer that it must give under any snapshot.
READS = {
    """SELECT count(*), count(i.id), count(l.invoice), sum(total) - 3 * sum(amount)
       FROM invoices i FULL JOIN lines l ON l.invoice = i.id""": [(3 * INVOICES, 3 * INVOICES, 3 * INVOICES, 0)],
    """SELECT count(*) FROM invoices i
       WHERE total = (SELECT sum(amount) FROM lines WHERE invoice = i.id)""": [(INVOICES,)],
    "SELECT invoice, note FROM lines WHERE NOT EXISTS (SELECT FROM invoices WHERE id = invoice)": [],
}


def create_invoices(session: Session) -> None:
    """A writer finds its rows by `slot`, since it also changes the key that joins them."""
    session.run_each(
        f"""CREATE TABLE invoices (slot int PRIMARY KEY, id bigint, total int) WITH (fillfactor = 80);
            CREATE TABLE lines (slot int, invoice bigint, amount int, note text) WITH (fillfactor = 80);
            INSERT INTO invoices SELECT g, g, 30 FROM generate_series(0, {INVOICES - 1}) g;
            INSERT INTO lines SELECT slot, id, 10 FROM invoices, generate_series(1, 3);
            CREATE INDEX ON lines (slot);
            CREATE INDEX invoices_cl ON invoices USING opencl (id, total);
            CREATE INDEX lines_cl ON lines USING opencl (invoice, amount)""",
        "VACUUM ANALYZE invoices, lines",
    )


def writer(number: int, writers: int, seed: int) -> Step:
    """Returns a step that changes both tables in this writer's share of the invoices, or changes one and rolls back."""
    rng = Random(f"{seed}/{number}")
    share = INVOICES // writers

    def step(session: Session) -> None:
        width, more = rng.choice([1, 1, 20, 300]), rng.randint(-50, 50)
        first = number * share + rng.randrange(share - width)
        rows = f"WHERE slot BETWEEN {first} AND {first + width - 1}"
        invoices, lines = rng.choice(
            [
                (f"total = total + {3 * more}", f"amount = amount + {more}"),
                (f"id = id + {INVOICES}", f"invoice = invoice + {INVOICES}"),
                ("total = total", f"note = 'note {more}'"),
            ]
        )
        changes = [f"UPDATE invoices SET {invoices} {rows}", f"UPDATE lines SET {lines} {rows}"]
        rng.shuffle(changes)
        session.run_each("BEGIN", *([changes[0], "ROLLBACK"] if rng.random() < 0.25 else [*changes, "COMMIT"]))

    return step


def reader(level: str) -> Step:
    def step(session: Session) -> None:
        force_joins(session)
        live.allow(session)
        session.run(f"BEGIN ISOLATION LEVEL {level}")
        for sql, answer in READS.items():
            assert len(device_joins(explain(session, sql))) == 2, sql
            with on_device(session):
                assert session.rows(sql) == answer, f"{level}: {sql}"
        session.run("COMMIT")

    return step


def maintain(session: Session) -> None:
    for table in ("invoices", "lines"):
        session.run(f"VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) {table}")
        session.run(f"SELECT cl_compact('{table}_cl'), pg_sleep(0.05)")


def check_invoices(session: Session) -> None:
    """Checks the indexes and the answers. No writer may be running."""
    check_index(session, "invoices_cl")
    check_index(session, "lines_cl")
    for sql, answer in READS.items():
        assert session.rows(sql) == answer, sql
    check_join(session, "SELECT id, total, amount, note FROM invoices JOIN lines ON invoice = id")
