"""A condition that names no column becomes a Result node above the scan."""

import pytest

from tests.support.oracle import check_answer, check_device
from tests.support.session import Session

OUTPUTS = ["id", "id, fare + 1", "count(*), sum(fare)"]


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("condition", ["now() > '2000-01-01'", "current_user = 'postgres'", "(SELECT true)"])
def test_one_that_holds(db: Session, output: str, condition: str) -> None:
    assert check_device(db, f"SELECT {output} FROM trips WHERE fare > 499 AND {condition}").rows


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize(
    "condition", ["now() < '2000-01-01'", "id = 1 AND id = 2", "tip <> NULL AND id IN (SELECT 15)"]
)
def test_one_that_fails(db: Session, output: str, condition: str) -> None:
    answer = check_answer(db, f"SELECT {output} FROM trips WHERE fare > 499 AND {condition}")
    assert answer.rows in ([], [("0", None)])
