"""Which conditions the device decides, and which it leaves to PostgreSQL."""

import pytest

from tests.support.oracle import check_answer, check_error, check_scan
from tests.support.plans import SCAN, explain
from tests.support.session import Session
from tests.support.tables import create_items

WHOLLY_ON_DEVICE = [
    "fare BETWEEN 100 AND 101 AND tip < 10",
    "490 < fare",
    "fare IS NULL",
    "distance IS NOT NULL AND driver = 5",
    "driver = 1 OR (fare > 499 AND NOT (passengers = 2 OR distance < 20))",
    "NOT (fare > 5 OR shared)",
    "(fare > 5) IS NOT TRUE",
    "driver IN (1, 5, 999, NULL)",
    "passengers NOT IN (0, 1, 2, 3, 4)",
    "driver = ANY ('{3, 4, 2000}')",
    "zone <> ALL (ARRAY['Zoo', 'airport', 'Harbour', 'Old Town'])",
    "passengers IS NOT DISTINCT FROM 3",
    "passengers IS DISTINCT FROM 3 AND driver < 50",
    "shared AND driver < 50",
    "shared IS UNKNOWN AND driver < 50",
    "shared IS NOT FALSE AND driver < 50",
    "fare < tip",
    "driver = id",
    "passengers > driver",
    "driver < 2.5",
    "passengers < 5000000000 AND driver = 7",
    "distance < 0.1::real",
    "day = timestamp '2024-02-01'",
    "picked_up < date '2024-01-03'",
    "picked_up > now() - (now() - timestamptz '2024-08-17')",
    "fare > (SELECT 499.5)",
    "zone = 'Zoo'",
    "zone LIKE 'Old%'",
    "zone ILIKE 'OLD%'",
    "zone NOT LIKE '%o%'",
    "zone ~ '^[A-H]'",
    "zone !~* 'o'",
    "zone < 'b' COLLATE \"en-x-icu\"",
    "zone > 'a' COLLATE \"C\"",
    "paid_by > 'account'",
    "zone IN ('Zoo', 'Harbour') AND tip < fare AND day >= date '2024-03-01' AND day < date '2024-03-09'",
    "(zone = 'Zoo' AND driver BETWEEN 1 AND 11) OR (paid_by IN ('cash', 'card') AND driver BETWEEN 20 AND 30)",
]


@pytest.mark.parametrize("condition", WHOLLY_ON_DEVICE)
def test_decided_wholly_on_the_device(db: Session, condition: str) -> None:
    plan = check_scan(db, f"SELECT id FROM trips WHERE {condition}")
    assert plan.decided_on_device(), plan
    assert plan.one(SCAN)["Actual Rows"] > 0


@pytest.mark.parametrize(
    "rest", ["note = 'note 3'", "id & 7 = 0", "(tip > 19 OR note = 'note 3')", "random() < 2", "hashtext(zone) > 0"]
)
def test_the_rest_stays_with_postgresql_in_the_same_node(db: Session, rest: str) -> None:
    scan = check_scan(db, f"SELECT id FROM trips WHERE fare > 480 AND {rest}").one(SCAN)
    assert "fare" in scan["Device Cond"]
    assert "fare" not in scan["Filter"]


@pytest.mark.parametrize("condition", ["driver NOT IN (1, NULL)", "driver = ANY ('{}')", "fare > (SELECT NULL::int)"])
def test_conditions_that_nothing_meets(db: Session, condition: str) -> None:
    assert check_answer(db, f"SELECT id FROM trips WHERE {condition}").rows == []


def test_deep_nesting(db: Session) -> None:
    condition = "driver = 0"
    for n in range(1, 100):
        condition = f"NOT (fare < {n}.5 {'AND' if n % 2 else 'OR'} NOT (driver = {n} OR {condition}))"
    check_scan(db, f"SELECT id FROM trips WHERE {condition}")


@pytest.mark.parametrize("form", ["id = ANY ('{%s}')", "id <> ALL ('{%s}')", "zone = ANY ('{%s}')"])
def test_a_list_of_100000_values(db: Session, form: str) -> None:
    values = ",".join(["0" if "id" in form else "Zoo", *(str(n * 3) for n in range(1, 100_000))])
    assert check_scan(db, f"SELECT id FROM trips WHERE {form % values}").decided_on_device()


def test_a_longer_list_is_left_to_postgresql(db: Session) -> None:
    sql = f"SELECT id FROM trips WHERE id = ANY ('{{{','.join(map(str, range(45_000, 145_001)))}}}')"
    assert not explain(db, sql).uses_device()
    assert len(check_answer(db, sql).rows) == 1001


def test_a_longer_list_known_only_at_run_time(db: Session) -> None:
    create_items(db, 50)
    sql = "SELECT id FROM items WHERE id = ANY (ARRAY(SELECT generate_series(40, 150000)))"
    assert len(check_answer(db, sql).rows) == 11


def test_a_predicate_that_is_too_large_is_left_to_postgresql(db: Session) -> None:
    def with_pairs(count: int) -> str:
        return "SELECT id FROM items WHERE " + " OR ".join(f"(id = {n} AND k < {n % 150})" for n in range(count))

    create_items(db, 600)
    check_scan(db, with_pairs(450))
    assert not explain(db, with_pairs(550)).uses_device()
    assert check_answer(db, with_pairs(550)).rows


def test_a_volatile_operand_is_evaluated_for_each_row(db: Session) -> None:
    create_items(db, 500)
    db.run("CREATE SEQUENCE s")
    db.run("SELECT * FROM items WHERE k < nextval('s')")
    assert db.value("SELECT currval('s')") == 500


def test_a_bad_pattern_raises_postgresqls_error(db: Session) -> None:
    check_error(db, "SELECT id FROM trips WHERE zone ~ '('", "2201B")
    check_error(db, r"SELECT id FROM trips WHERE zone LIKE 'Z\'", "22025")


def test_a_users_operator_never_sees_dead_rows(db: Session) -> None:
    create_items(db, 500)
    db.run("""
        CREATE FUNCTION picky(a text, b text) RETURNS bool IMMUTABLE STRICT LANGUAGE plpgsql AS $$
        BEGIN
            ASSERT a <> 'label 3';
            RETURN a = b;
        END $$;
        CREATE OPERATOR === (function = picky, leftarg = text, rightarg = text);
        DELETE FROM items WHERE label = 'label 3'""")
    check_scan(db, "SELECT id FROM items WHERE label === 'label 4' AND k < 50")


def test_a_users_operator_with_a_familiar_name_keeps_its_meaning(db: Session) -> None:
    create_items(db, 500)
    db.run("""
        CREATE FUNCTION backwards(a int, b int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN a > b; END';
        CREATE OPERATOR scratch.< (function = backwards, leftarg = int, rightarg = int)""")
    assert len(check_answer(db, "SELECT id FROM items WHERE id OPERATOR(scratch.<) 490").rows) == 10
