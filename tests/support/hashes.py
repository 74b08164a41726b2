"""Tables of a known size on the device."""

from tests.support.session import Session


def create_hashes(session: Session, name: str, rows: int, columns: str = "a") -> None:
    """Creates a table with the index `name`_cl, in which each column takes eight bytes a row."""
    values = ", ".join(f"hashint8extended(g, {seed}) AS {column}" for seed, column in enumerate(columns))
    session.run_each(
        f"CREATE UNLOGGED TABLE {name} AS SELECT {values} FROM generate_series(1, {rows}) g",
        f"CREATE INDEX {name.rpartition('.')[2]}_cl ON {name} USING opencl ({', '.join(columns)})",
        f"VACUUM ANALYZE {name}",
    )
