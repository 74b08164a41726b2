"""The SQL objects of earlier releases, on the library under test."""

from pathlib import Path

from tests.support.session import Session

RELEASED = sorted((Path(__file__).parents[2] / "sql" / "released").glob("opencl_ext--*.sql"))

# What a script has made in an empty database; 16384 is the first OID that initdb does not use. A view's rule and
# the members of an operator family belong to their owner, and cannot be added to an extension.
MADE = """
    SELECT DISTINCT type, identity FROM pg_depend, pg_identify_object(classid, objid, 0)
    WHERE objid >= 16384 AND deptype = 'n' AND type <> 'rule' AND type NOT LIKE '% of access method'"""


def version_of(script: Path) -> str:
    return script.stem.removeprefix("opencl_ext--")


def install_release(session: Session, version: str, script: str) -> None:
    """Makes `script` the extension, at that version, in an empty database."""
    # The script cannot be put among the installed ones, so the extension is put together as pg_upgrade does.
    session.run(script.replace("MODULE_PATHNAME", "opencl_ext"))
    made = session.rows(MADE)
    session.run(
        """INSERT INTO pg_extension
           VALUES (pg_nextoid('pg_extension', 'oid', 'pg_extension_oid_index'), 'opencl_ext',
                   current_user::regrole, 'public'::regnamespace, false, %s)""",
        (version,),
    )
    session.run_each(*(f"ALTER EXTENSION opencl_ext ADD {kind} {identity}" for kind, identity in made))
