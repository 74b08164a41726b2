"""The examples of docs/applications.md make their index, and their queries run on the device."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.cluster import PORT, Cluster
from tests.support.session import Session

PAGE = (Path(__file__).parents[1] / "docs" / "applications.md").read_text()
DATABASE = "application"
INDEXED = {"placed_at", "status", "total", "details ->> 'channel'::text"}
ORDERS = """
    INSERT INTO {table} (id, placed_at, status, total, details)
    SELECT g, timestamptz '2026-01-01' + g * interval '10 minutes', (ARRAY['paid', 'open'])[1 + g % 2], g % 5000 * 0.01,
           jsonb_build_object('channel', 'channel ' || g % 3)
    FROM generate_series(1, 30000) g"""

# What the page takes for given: a project whose table of orders has no opencl index yet.
DJANGO_PROJECT = {
    "settings.py": f"""
DATABASES = {{"default": {{"ENGINE": "django.db.backends.postgresql", "NAME": "{DATABASE}"}}}}
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
INSTALLED_APPS = ["django.contrib.postgres", "shop"]
""",
    "shop/__init__.py": "",
    "shop/migrations/__init__.py": "",
    "shop/migrations/0001_initial.py": """
from django.db import migrations, models

class Migration(migrations.Migration):
    operations = [migrations.CreateModel("Order", [
        ("id", models.AutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
        ("placed_at", models.DateTimeField()),
        ("status", models.TextField()),
        ("total", models.DecimalField(max_digits=10, decimal_places=2)),
        ("details", models.JSONField()),
    ])]
""",
}
DJANGO_STEPS = f"""
import django
from django.core.management import call_command
from django.db import connection

django.setup()
call_command("migrate", "shop", "0001")
connection.cursor().execute({ORDERS.format(table="shop_order")!r})
call_command("migrate")
call_command("makemigrations", "--check")
connection.cursor().execute("VACUUM ANALYZE")
import report
"""
ALEMBIC_PROJECT = {
    "migrations/env.py": """
import os
from alembic import context
from sqlalchemy import create_engine
from models import Base

with create_engine(os.environ["DATABASE_URL"]).connect() as connection:
    context.configure(connection, target_metadata=Base.metadata)
    with context.begin_transaction():
        context.run_migrations()
"""
}
ALEMBIC_STEPS = f"""
import os
from alembic import command, config
from sqlalchemy import create_engine, schema, text
from models import Order

connection = create_engine(os.environ["DATABASE_URL"], isolation_level="AUTOCOMMIT").connect()
connection.execute(schema.CreateTable(Order.__table__))
connection.execute(text({ORDERS.format(table="orders")!r}))
project = config.Config()
project.set_main_option("script_location", "migrations")
command.upgrade(project, "head")
command.check(project)
command.downgrade(project, "base")
# The model makes the same index as the migration does.
[index] = Order.__table__.indexes
index.create(connection)
index.drop(connection)
command.upgrade(project, "head")
connection.execute(text("VACUUM ANALYZE"))
import report
"""


def blocks(language: str, text: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def files_of(heading: str) -> dict[str, str]:
    """The Python blocks of a section, each under the path in its first line."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return {block.splitlines()[0].removeprefix("# "): block for block in blocks("python", section)}


def calls(session: Session, pattern: str) -> list[tuple[int, int, int]]:
    """How often each matching query has run on the device, been declined, and fallen back."""
    return session.rows(
        """SELECT device_calls, declined_calls, fallback_calls FROM cl_stat_queries
           WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND query ~ %s""",
        (pattern,),
    )


@pytest.fixture
def application(server: Cluster, db: Session) -> Iterator[Session]:
    """A database without the extension. Its planner has its defaults, but a query waits for a cold device."""
    db.run_each(f"CREATE DATABASE {DATABASE}", f"ALTER DATABASE {DATABASE} SET opencl.fallback = off")
    with Session(server.conninfo(DATABASE)) as session:
        yield session
    db.run(f"DROP DATABASE {DATABASE} WITH (FORCE)")


@pytest.mark.parametrize(
    ("heading", "project", "steps"),
    [("Django", DJANGO_PROJECT, DJANGO_STEPS), ("SQLAlchemy and Alembic", ALEMBIC_PROJECT, ALEMBIC_STEPS)],
    ids=["django", "sqlalchemy"],
)
def test_the_migration_makes_the_index_and_the_report_uses_it(
    server: Cluster, application: Session, tmp_path: Path, heading: str, project: dict[str, str], steps: str
) -> None:
    for name, text in {**project, **files_of(heading), "steps.py": steps}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    environment = {
        **os.environ,
        "PGHOST": str(server.folder),
        "PGPORT": str(PORT),
        "PGUSER": "postgres",
        "DATABASE_URL": f"postgresql+psycopg:///{DATABASE}",
        "DJANGO_SETTINGS_MODULE": "settings",
    }
    # Django can be set up only once in a process, and the benchmark's tests do that in this one.
    done = subprocess.run(
        [sys.executable, "steps.py"], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "channel 2" in done.stdout
    assert {name for (name,) in application.rows("SELECT column_name FROM cl_index_info('order_reports')")} == INDEXED
    assert calls(application, "(?i)date_trunc") == [(1, 0, 0)]


def test_the_queries_of_the_tools_run_on_the_device(application: Session) -> None:
    table, *queries = blocks("sql", PAGE)
    application.run_each("CREATE EXTENSION opencl_ext", *table.split(";\n"), *queries)
    assert calls(application, "FROM events") == [(1, 0, 0)] * len(queries)
