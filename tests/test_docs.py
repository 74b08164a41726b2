"""The manual's examples run and print what it shows, its links lead somewhere, and its reference is complete."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import BACKGROUND_WORKERS, Cluster, NewCluster
from tests.support.session import Session

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
# An SQL block, and the plain block that may follow it. SQL that cannot run here is marked `pgsql` instead.
EXAMPLE = re.compile(r"^```sql\n(?P<sql>.*?)^```\n(?:\n```\n(?P<output>.*?)^```\n)?", re.DOTALL | re.MULTILINE)
# The lines of a plan that depend on the device, on what it already holds, or on PostgreSQL's version.
VARYING = re.compile(r"-+$|\(\d+ rows\)|Device:|Bytes Uploaded:|Buffer Bytes:|Buffers:|Planning:")
END = "=== end of example"
# What the section on postgres_fdw takes for given.
SHARD = """
    CREATE EXTENSION opencl_ext;
    CREATE TABLE sales AS SELECT g % 4 AS region, g * 0.01 AS amount FROM generate_series(1, 20000) g;
    CREATE INDEX ON sales USING opencl (region, amount)"""


def examples(page: Path) -> list[tuple[str, str]]:
    return [(found["sql"], found["output"] or "") for found in EXAMPLE.finditer(page.read_text())]


def comparable(output: str) -> list[str]:
    lines = [line.rstrip() for line in output.strip("\n").splitlines()]
    if any("QUERY PLAN" in line for line in lines):
        return [re.sub(r"(rows=\d+)\.00", r"\1", line.strip()) for line in lines if not VARYING.match(line.strip())]
    return lines


def psql(cluster: Cluster, script: str) -> str:
    """What a user sees, notices included. Unlike the other tests' sessions, it leaves the planner's choice alone."""
    command = [
        str(cluster.installation.programs / "psql"),
        "-X",
        "-q",
        "-v",
        "ON_ERROR_STOP=1",
        cluster.conninfo("docs"),
    ]
    done = subprocess.run(
        command, input=script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    assert done.returncode == 0 and "WARNING" not in done.stdout, done.stdout
    return done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_the_examples_run_and_print_what_is_shown(new_cluster: NewCluster, page: Path) -> None:
    cluster = new_cluster({**BACKGROUND_WORKERS, "opencl.worker_path": os.environ.get("OPENCL_TEST_WORKER", "")})
    cluster.create()
    with cluster.connect() as session:
        session.run_each("CREATE DATABASE docs", "CREATE DATABASE shop")
    with cluster.connect("shop") as session:
        session.run(SHARD)
        # This waits for the kernels. While they are being built, the examples would run on PostgreSQL's plans.
        session.run("SELECT cl_filter(ARRAY[1], '=', 1)")

    # Every page goes on from the README's table.
    steps = examples(README) + (examples(page) if page != README else [])
    script = "".join(f"{sql}\\echo {END}\n" for sql, _ in steps)
    script = re.sub(r"\bhost '[^']*'", f"host '{cluster.folder}'", script)
    launches = "SELECT kernel_launches > 0 AS launched FROM cl_context() \\gset\n\\echo :launched\n"
    *outputs, launched = psql(cluster, script + launches).split(f"{END}\n")

    assert launched == "t\n"
    for (sql, shown), printed in zip(steps, outputs, strict=True):
        if shown.startswith("NOTICE"):
            assert shown in printed, sql
        elif shown:
            assert comparable(printed)[-len(comparable(shown)) :] == comparable(shown), sql
        for commented in re.findall(r";\s+-- (\{.*\})$", sql, re.MULTILINE):
            assert commented in printed, sql


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere_and_the_readme_lists_every_page() -> None:
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {path}#{anchor}"
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}) |" not in README.read_text()] == []


def test_the_reference_has_every_function_and_its_columns_and_no_other(db: Session) -> None:
    reference = (ROOT / "docs" / "reference.md").read_text()
    functions = db.rows("""
        SELECT proname, proargnames FROM pg_proc JOIN pg_depend ON (classid, objid) = (pg_proc.tableoid, pg_proc.oid)
        WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'opencl_ext')""")
    assert set(re.findall(r"`(cl_\w+|opencl_handler|opencl_options)[(`]", reference)) == {name for name, _ in functions}
    names = {re.sub(r"(vector_width)_\w+", r"\1_T", name) for _, names in functions for name in names or ()}
    assert names - set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", reference)))) == set()


def test_the_reference_has_every_setting_with_its_default_and_no_other(db: Session) -> None:
    reference = (ROOT / "docs" / "reference.md").read_text()
    listed = dict(re.findall(r"^\| `(opencl\.\w+)` \| `?([^|`]*)`? \|", reference, re.MULTILINE))
    db.run("LOAD 'opencl_ext'")
    defaults = dict(db.rows("SELECT name, boot_val FROM pg_settings WHERE name ~ '^opencl[.](?!test_)'"))
    assert listed.keys() == defaults.keys()
    for name, shown in listed.items():
        # A default may be shown with a unit. A setting that a session cannot change is shown without.
        if shown.replace("empty", "") != defaults[name]:
            with db.settings({name: shown}):
                assert db.value("SELECT setting FROM pg_settings WHERE name = %s", (name,)) == defaults[name], name
