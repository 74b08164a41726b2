"""A quick run of the query generator. `python -m tests.generator` makes long ones."""

from tests.generator.runner import Runner
from tests.support import effort
from tests.support.session import Session


def test_generated_queries_get_postgresqls_answers(db: Session, other: Session) -> None:
    runner = Runner(db, other, effort.SEED)
    runner.run(effort.GENERATED_QUERIES)
    assert runner.tally.shortfalls() == [], f"\n{runner.tally}"
