"""What the planner's hooks cost the transactions of pgbench's two scripts, on tables that have an opencl index."""

from contextlib import ExitStack

from bench.pgbench import Load
from bench.run import Run
from bench.sessions import SCHEMA
from bench.targets import at_most

_ACCOUNTS_PER_SCALE, _TELLERS = 1_000_000, 100
_ROUNDS = 15
# No statement can use the B-tree, which shows what PostgreSQL's planner spends on any further index.
_INDEXES = {"none": "", "btree": "btree (branch)", "opencl": "opencl (id, branch)"}

_TPC_B = """
    \\set teller random(1, {tellers})
    \\set delta random(-5000, 5000)
    BEGIN;
    UPDATE accounts SET balance = balance + :delta WHERE id = :account;
    SELECT balance FROM accounts WHERE id = :account;
    UPDATE tellers SET balance = balance + :delta WHERE id = :teller;
    UPDATE branches SET balance = balance + :delta WHERE id = :teller % 10 + 1;
    INSERT INTO history VALUES (:teller, :account, :delta, now());
    END;"""
_SCRIPTS = {"select-only": "SELECT balance FROM accounts WHERE id = :account;", "TPC-B": _TPC_B}


def transactions(run: Run) -> None:
    """The indexes lack the balances, so the updates stay HOT. The sessions without them never load the library."""
    if run.opencl is None:
        return
    accounts = max(1000, round(_ACCOUNTS_PER_SCALE * run.options.scale))
    with ExitStack() as stack:
        for method, index in _INDEXES.items():
            schema = f"{SCHEMA}_{method}"
            stack.callback(run.admin.execute, f"DROP SCHEMA {schema} CASCADE")
            run.admin.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE; CREATE SCHEMA {schema}")
            run.admin.execute(
                f"CREATE UNLOGGED TABLE {schema}.history (teller int, account int, delta int, at timestamp)"
            )
            for name, rows in (("accounts", accounts), ("tellers", _TELLERS), ("branches", 10)):
                run.admin.execute(f"""
                    CREATE UNLOGGED TABLE {schema}.{name} WITH (fillfactor = 90) AS
                    SELECT id, id / 1000 AS branch, 0 AS balance, repeat(' ', 84) AS filler
                    FROM generate_series(1, {rows}) id;
                    ALTER TABLE {schema}.{name} ADD PRIMARY KEY (id)""")
                if index:
                    run.admin.execute(f"CREATE INDEX ON {schema}.{name} USING {index}")
                run.admin.execute(f"VACUUM (ANALYZE) {schema}.{name}")
        for title, script in _SCRIPTS.items():
            run.report.section(title)
            _compare(run, f"\\set account random(1, {accounts})\n{script.format(tellers=_TELLERS)}")


def _compare(run: Run, script: str) -> None:
    """The variants take turns, so that a drift in the machine's speed affects all alike."""

    def rate(method: str) -> float:
        settings = {"search_path": f"{SCHEMA}_{method}", "synchronous_commit": "off"}
        return (
            Load(script, clients=max(1, run.options.cores // 2), seconds=1, settings=settings)
            .run(run.options)
            .per_second
        )

    rounds = [{method: rate(method) for method in _INDEXES} for _ in range(_ROUNDS if run.options.scale >= 1 else 1)]

    def losses(method: str) -> list[float]:
        return [100 * (1 - rates[method] / rates["none"]) for rates in rounds]

    run.report.median("without the index", [rates["none"] for rates in rounds], "/s")
    run.report.median("with the index", [rates["opencl"] for rates in rounds], "/s")
    run.report.median("loss", losses("opencl"), "%", at_most(5))
    run.report.median("loss to an unused B-tree instead", losses("btree"), "%")
