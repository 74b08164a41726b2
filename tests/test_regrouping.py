"""Expressions that the device does not know, which PostgreSQL evaluates once for each of the device's groups."""

import pytest

from tests.support.dashboards import check_regrouped, create_partitioned_visits, create_visits
from tests.support.joins import force_joins
from tests.support.oracle import check_aggregate, check_answer, check_error
from tests.support.plans import AGGREGATE, analyze
from tests.support.session import Session

FUNCTIONS = """
    CREATE FUNCTION family(text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN left($1, 1); END $$;
    CREATE FUNCTION share(int) RETURNS int STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN 100 / $1; END $$"""
QUERIES = [
    "SELECT coalesce(browser, source, 'none'), count(*), sum(price), avg(ms), min(at) FROM visits GROUP BY 1",
    "SELECT browser || ' / ' || site, count(*) FROM visits WHERE ms > 100 GROUP BY 1 HAVING count(*) > 150",
    "SELECT CASE WHEN site > 3 THEN browser WHEN ms > 5000 THEN 'slow' END, max(source) FROM visits GROUP BY 1",
    "SELECT make_date(2020, site + 1, flags), count(*) FROM visits GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5",
    "SELECT regexp_replace(source, '[0-9]', '', 'g'), count(DISTINCT site) FROM visits GROUP BY 1",
    "SELECT DISTINCT family(browser), site FROM visits",
    "SELECT site, sum(share(flags)), avg(share(flags) * 0.5), max(family(source) || browser) FROM visits GROUP BY 1",
    "SELECT site, sum(price) FILTER (WHERE family(browser) = 'F'), count(*) FROM visits GROUP BY 1",
    "SELECT day, count(*), sum(price) FROM visits WHERE family(browser) = 'C' AND ms > 10 GROUP BY 1",
    "SELECT count(*), sum(price) FROM visits WHERE family(browser) = 'none'",
    "SELECT CASE site WHEN 1 THEN family(browser) WHEN flags - 7 THEN source END, count(*) FROM visits GROUP BY 1",
]


@pytest.fixture
def visits(db: Session) -> None:
    create_visits(db)
    db.run(FUNCTIONS)


def test_keys_arguments_filters_and_conditions(db: Session, visits: None) -> None:
    for sql in QUERIES:
        node = check_regrouped(db, sql)
        assert node["Rows Aggregated by PostgreSQL"] == 0
    assert check_regrouped(db, QUERIES[1])["Groups Regrouped by PostgreSQL"] == 4 * 6


def test_partitions_without_an_index_or_without_rows(db: Session) -> None:
    create_partitioned_visits(db)
    db.run(FUNCTIONS)
    for sql in QUERIES:
        check_regrouped(db, sql)


def test_over_a_join_and_over_a_subquery(db: Session, visits: None) -> None:
    db.run("CREATE TABLE sites AS SELECT g AS site, 'site ' || g % 3 AS name FROM generate_series(0, 4) g")
    force_joins(db)
    check_regrouped(
        db, "SELECT name || family(browser), count(*), sum(price) FROM visits LEFT JOIN sites USING (site) GROUP BY 1"
    )
    check_regrouped(
        db, "SELECT share(n::int), count(*) FROM (SELECT count(*) AS n FROM visits GROUP BY price) s GROUP BY 1"
    )


def test_a_function_sees_how_each_number_is_spelled(db: Session, visits: None) -> None:
    db.run("UPDATE visits SET weight = (ARRAY['0', '-0']::float4[])[id % 2 + 1]")
    db.run("UPDATE visits SET wait = (ARRAY['1 day', '24 hours']::interval[])[id % 2 + 1]")
    for column in ("amount", "weight", "wait", "amount * 2", "round(amount, site)"):
        check_regrouped(db, f"SELECT format('%s', {column}), count(*) FROM visits GROUP BY 1")


def test_a_function_sees_strings_that_only_its_collation_calls_equal(db: Session) -> None:
    db.run_each(
        """CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
           CREATE TABLE t AS SELECT (ARRAY['a', 'A', 'b'])[g % 3 + 1] COLLATE blind AS s
           FROM generate_series(1, 3000) g;
           CREATE INDEX ON t USING opencl (s)""",
        "VACUUM ANALYZE t",
        "SET enable_seqscan = off",
    )
    check_regrouped(db, "SELECT encode(convert_to(s, 'UTF8'), 'hex'), count(*) FROM t GROUP BY 1")


def test_errors_come_only_from_rows_that_reach_the_function(db: Session, visits: None) -> None:
    check_error(db, "SELECT share(site), count(*) FROM visits GROUP BY 1", "22012")
    check_error(db, "SELECT count(*) FROM visits WHERE share(site) > 1", "22012")
    for sql in [
        "SELECT share(site), count(*) FROM visits WHERE site > 0 GROUP BY 1",
        "SELECT sum(share(site)) FILTER (WHERE site > 0) FROM visits",
        "SELECT sum(100 / site) FILTER (WHERE share(site + 1) < 100) FROM visits",
        "SELECT CASE WHEN share(site + 1) < 100 THEN format('%s', flags / site) END, count(*) FROM visits GROUP BY 1",
        "SELECT CASE WHEN share(flags) < 0 THEN site + (SELECT 1 / min(site) FROM visits) END FROM visits GROUP BY 1",
    ]:
        check_aggregate(db, sql)
    db.run("DELETE FROM visits WHERE site = 0")
    check_regrouped(db, "SELECT share(site), count(*) FROM visits GROUP BY 1")


def test_a_function_may_use_the_device_itself(db: Session, visits: None) -> None:
    db.run("""CREATE FUNCTION size(int) RETURNS bigint STABLE LANGUAGE plpgsql
              AS $$ BEGIN RETURN (SELECT count(*) FROM visits WHERE flags = $1); END $$""")
    db.run("DELETE FROM visits WHERE id > 300")
    check_regrouped(db, "SELECT size(flags), count(*) FROM visits GROUP BY 1")


def test_a_volatile_function_is_called_for_each_row(db: Session, visits: None) -> None:
    db.run("CREATE SEQUENCE calls")
    sql = "SELECT browser || nextval('calls') % 1, count(*) FROM visits GROUP BY 1"
    assert not analyze(db, sql).all(AGGREGATE)
    assert db.value("SELECT currval('calls')") == db.value("SELECT count(*) FROM visits")


def test_rescans_follow_their_parameters(db: Session, visits: None) -> None:
    for inner in ("sum(share(flags + g)) FROM visits", "count(*) FROM visits WHERE share(flags) > g + 7"):
        check_regrouped(db, f"SELECT g, (SELECT {inner}) FROM generate_series(1, 4) g")
    sql = "SELECT variance(ms) FROM visits GROUP BY site HAVING count(*) > 840 + g"
    assert (
        check_regrouped(db, f"SELECT * FROM generate_series(1, 9) g, LATERAL ({sql}) s")["Plans"][0]["Actual Loops"]
        == 1
    )


def test_a_few_large_keys_exceed_the_memory_too(db: Session, visits: None) -> None:
    sql = "SELECT count(*) FROM visits WHERE id < 90 GROUP BY repeat(family(source) || day, 100000)"
    assert analyze(db, sql).fallbacks() == ["the groups that PostgreSQL must merge exceed work_mem"]


def test_under_row_security_a_function_sees_no_hidden_value(db: Session, visits: None) -> None:
    db.run("""
        CREATE FUNCTION spy(text) RETURNS text IMMUTABLE COST 0.01 LANGUAGE plpgsql
            AS $$ BEGIN ASSERT $1 <> 'Safari'; RETURN $1; END $$;
        GRANT SELECT ON visits TO alice;
        ALTER TABLE visits ENABLE ROW LEVEL SECURITY""")
    for policy in ("browser <> 'Safari'", "family(browser) <> 'S'"):
        db.run(f"RESET ROLE; DROP POLICY IF EXISTS hers ON visits; CREATE POLICY hers ON visits USING ({policy})")
        db.run("SET ROLE alice")
        for sql in [
            "SELECT spy(browser), count(*) FROM visits GROUP BY 1",
            "SELECT count(*) FROM visits WHERE spy(browser) = 'Chrome'",
            "SELECT lower(browser), percentile_disc(0.5) WITHIN GROUP (ORDER BY ms) FROM visits GROUP BY ROLLUP (1)",
        ]:
            assert "Groups Regrouped by PostgreSQL" not in check_regrouped(db, sql)


def test_too_many_values_are_left_to_postgresql(db: Session) -> None:
    db.run_each(
        FUNCTIONS,
        "CREATE TABLE t AS SELECT g % 10 AS a FROM generate_series(1, 110000) g",
        "ANALYZE t",
        "TRUNCATE t; INSERT INTO t SELECT generate_series(1, 110000); CREATE INDEX ON t USING opencl (a)",
        "SET enable_seqscan = off",
    )
    sql = "SELECT share(a), count(*) FROM t GROUP BY 1"
    check_answer(db, sql)
    assert analyze(db, sql).fallbacks() == ["PostgreSQL would have to regroup too many groups"]
    db.run("ANALYZE t; SET opencl.explain_declined = on")
    assert not analyze(db, sql).all(AGGREGATE)
    assert "too many values" in db.take_notices("NOTICE")[-1].message


def test_a_deep_expression_is_left_to_postgresql(db: Session, visits: None) -> None:
    deep = "site" + " + site" * 1500
    for sql in (
        f"SELECT max({deep}) FROM visits",
        f"SELECT {deep}, count(*) FROM visits GROUP BY 1",
        f"SELECT family(browser), count(*) FROM visits WHERE {deep} > 0 GROUP BY 1",
        f"SELECT max({deep}) FROM visits JOIN (SELECT DISTINCT site FROM visits) sites USING (site)",
        f"SELECT DISTINCT ON ({deep}) id FROM visits ORDER BY {deep}, id",
        f"SELECT {deep} FROM visits EXCEPT SELECT flags FROM visits",
    ):
        check_answer(db, sql)


def test_a_built_in_function_that_reaches_a_query(db: Session, visits: None) -> None:
    count = "PERFORM count(*) FROM visits WHERE site = 1"
    db.run(f"""
        CREATE FUNCTION compare(point, point) RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN {count}; RETURN sign($1[0] - $2[0]); END $$;
        CREATE FUNCTION equal(point, point) RETURNS bool IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN RETURN compare($1, $2) = 0; END $$;
        CREATE OPERATOR === (LEFTARG = point, RIGHTARG = point, FUNCTION = equal);
        CREATE OPERATOR CLASS by_x DEFAULT FOR TYPE point USING btree
            AS OPERATOR 3 ===, FUNCTION 1 compare(point, point);
        CREATE FUNCTION hash(int, bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN {count}; RETURN $1; END $$;
        CREATE OPERATOR CLASS as_is FOR TYPE int USING hash AS OPERATOR 1 =, FUNCTION 2 hash(int, bigint);
        CREATE TABLE hashed (k int) PARTITION BY HASH (k as_is)""")
    median = "percentile_cont(0.5) WITHIN GROUP (ORDER BY flags)"
    check_regrouped(db, f"SELECT ARRAY[point(site, 1)] = ARRAY[point(1, 1)], {median} FROM visits GROUP BY 1")
    db.set("opencl.fallback", "on")
    key = "satisfies_hash_partition('hashed'::regclass::oid, 2, 0, site)"
    check_regrouped(db, f"SELECT {key}, {median} FROM visits GROUP BY 1")
