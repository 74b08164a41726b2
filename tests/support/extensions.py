"""PostgreSQL's contrib modules, which not every installation has."""

import pytest

from tests.support.session import Session


def require_extension(session: Session, name: str) -> None:
    """Installs a module in the schema `scratch`, so that it ends with the test, or skips the test."""
    if not session.rows("SELECT FROM pg_available_extensions WHERE name = %s", (name,)):
        pytest.skip(f"this PostgreSQL has no {name}")
    session.run(f"CREATE EXTENSION {name} SCHEMA scratch")
