"""An indexed path into a jsonb value serves its other spellings, but only those that mean the same."""

import itertools

import pytest

from tests.generator.data.literals import quote
from tests.support.oracle import check_aggregate, check_answer, check_scan, expected
from tests.support.plans import AGGREGATE, SCAN, explain
from tests.support.pushdown import device_limits
from tests.support.session import Session

SCALARS = ['"v"', '"w"', '""', "1", "1.0", '"1"', "1.50", "-10", "true", '"true"', "null", '"null"', '"[]"']
VALUES = [*SCALARS, "[]", '["v"]', "{}", '{"k": "v"}', '[{"k": "v"}]', '{"0": "v"}', '["w", "v"]']
DOCUMENTS = [
    *VALUES,
    *(f'{{"k": {value}, "n": 1}}' for value in VALUES),
    *(f'{{"0": {value}}}' for value in VALUES),
    *(f'{{"a": {{"k": {value}}}}}' for value in VALUES),
    *(f"[{value}]" for value in VALUES),
]
TEXTS = ["meta ->> 'k'", "meta #>> '{k}'", "jsonb_extract_path_text(meta, 'k')", "meta['k'] #>> '{}'"]
PARTS = ["meta -> 'k'", "meta #> ARRAY['k']", "meta['k']", "jsonb_extract_path(meta, 'k')"]
NUMBERED = ["meta -> 0", "meta -> '0'", "meta #> '{0}'", "meta[0]", "meta['0']", "meta #> '{00}'", "meta[-1]"]


@pytest.fixture(autouse=True)
def documents(db: Session) -> None:
    rows = ", ".join(f"({quote(document)})" for document in [*DOCUMENTS, None])
    db.run(f"CREATE TABLE t (id serial, meta jsonb); INSERT INTO t (meta) VALUES {rows}")


def index(db: Session, *expressions: str) -> None:
    db.run(f"CREATE INDEX ON t USING opencl (id, {', '.join(f'({each})' for each in expressions)}); ANALYZE t")


def check_exact(db: Session, condition: str) -> None:
    assert check_scan(db, f"SELECT id FROM t WHERE {condition}", may_skip=True).decided_on_device(), condition


def check_narrowed(db: Session, condition: str) -> None:
    node = check_scan(db, f"SELECT id FROM t WHERE {condition}").one(SCAN)
    assert node["Candidates"] < len(DOCUMENTS), condition


@pytest.mark.parametrize("indexed", [*TEXTS, *PARTS, "meta"])
def test_the_text_of_a_path(db: Session, indexed: str) -> None:
    index(db, indexed)
    for text in TEXTS:
        for test in ["= 'v'", "<> '1'", "IS NULL", "LIKE '%v%'", "IN ('1.0', 'true')"]:
            check_exact(db, f"{text} {test}")
        check_aggregate(db, f"SELECT {text}, count({text}), count(*) FILTER (WHERE {text} > 'a') FROM t GROUP BY 1")


@pytest.mark.parametrize("indexed", PARTS)
def test_the_value_of_a_path(db: Session, indexed: str) -> None:
    index(db, indexed)
    for part in PARTS:
        for test in ["""= '"v"'""", "<> '1'", "IS NULL", "= 'null'", "> '1'", "->> 'k' = 'v'", "? 'v'"]:
            check_exact(db, f"{part} {test}")
        check_aggregate(db, f"SELECT count(*), sum(id) FROM t GROUP BY {part}")
        sql = f"SELECT id FROM t ORDER BY {part}, id LIMIT 9"
        assert device_limits(check_scan(db, sql))
        assert db.answer(sql) == expected(db, sql)
    for scalar in SCALARS:
        check_exact(db, f"""meta @> '{{"k": {scalar}}}'""")


def test_nested_paths_and_casts(db: Session) -> None:
    index(db, "meta -> 'a' ->> 'k'", "(meta ->> 'n')::int")
    for condition in [
        "meta #>> '{a,k}' = 'v'",
        """meta['a']['k'] = '"v"'""",
        """meta @> '{"a": {"k": "v"}}'""",
        """'{"k": "v"}' <@ (meta -> 'a')""",
        "(meta #>> '{n}')::int = 1",
    ]:
        check_exact(db, condition)
    check_narrowed(db, """meta @> '{"a": {"k": "v"}, "other": 1}'""")


def test_a_text_decides_only_strings_that_look_like_nothing_else(db: Session) -> None:
    index(db, "meta ->> 'k'")
    for scalar in SCALARS:
        check = check_exact if scalar in ('"v"', '"w"', '""', '"null"') else check_narrowed
        check(db, f"meta -> 'k' = '{scalar}'")
        check(db, f"""meta @> '{{"k": {scalar}}}'""")
    check_exact(db, """meta -> 'k' IN ('"v"', '"w"')""")
    for condition in ["""meta -> 'k' IN ('"v"', '1', '1.5')""", """meta -> 'k' <> '"v"'""", "meta -> 'k' IS NULL"]:
        check_narrowed(db, condition)
    assert not explain(db, "SELECT count(*) FROM t GROUP BY meta -> 'k'").all(AGGREGATE)


@pytest.mark.parametrize(
    "indexed", [["meta ->> 'k'"], ["meta -> 'k'"], ["meta ->> 'k'", "meta"], ["meta -> 'a'"]], ids=str
)
def test_all_three_truth_values(db: Session, indexed: list[str]) -> None:
    index(db, *indexed)
    conditions = [f"meta -> 'k' = '{value}'" for value in VALUES]
    conditions += [f"""meta @> '{{"k": {value}}}'""" for value in VALUES]
    conditions += [
        f"meta @> '{value}'" for value in ['"v"', "{}", '[{"k": "v"}]', '{"k": "v", "z": {}}', '{"a": {"k": 1}}']
    ]
    conditions += [
        f"meta -> 'k' NOT IN ({values})" for values in ["""'"v"', '1'""", """'"v"', NULL""", "'null', 'true'"]
    ]
    conditions += ["meta -> 'k' IS NULL", """meta -> 'k' IS DISTINCT FROM '"v"'""", "meta -> 'k' = ANY ('{}')"]
    for condition, truth in itertools.product(conditions, ["TRUE", "FALSE", "UNKNOWN"]):
        check_answer(db, f"SELECT id FROM t WHERE id > 0 AND ({condition}) IS {truth}")


@pytest.mark.parametrize("indexed", NUMBERED[:3])
def test_a_number_may_be_a_key_or_an_index(db: Session, indexed: str) -> None:
    index(db, indexed)
    alike = NUMBERED[2:5]
    for part in NUMBERED:
        plan = check_scan(db, f"""SELECT id FROM t WHERE id > 0 AND {part} = '"v"'""")
        assert plan.decided_on_device() == (part == indexed or {part, indexed} <= set(alike)), part
    plan = check_scan(db, """SELECT id FROM t WHERE id > 0 AND meta @> '{"0": "v"}'""")
    assert plan.decided_on_device() == (indexed == "meta -> '0'")


def test_partitions_domains_and_row_security(db: Session) -> None:
    db.run("""
        CREATE DOMAIN document AS jsonb;
        CREATE TABLE parts (id int, meta document) PARTITION BY HASH (id);
        CREATE TABLE part0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE part1 (meta document, id int);
        ALTER TABLE parts ATTACH PARTITION part1 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        INSERT INTO parts TABLE t;
        CREATE INDEX ON parts USING opencl (id, (meta ->> 'k'));
        ALTER TABLE parts ENABLE ROW LEVEL SECURITY;
        CREATE POLICY some_rows ON parts USING (id <> 22);
        GRANT SELECT ON parts TO alice;
        SET ROLE alice""")
    check_aggregate(db, """SELECT meta #>> '{k}', count(*) FROM parts WHERE meta['k'] IN ('"v"', '"w"') GROUP BY 1""")
    check_scan(db, """SELECT id FROM parts WHERE meta @> '{"k": 1}'""")
