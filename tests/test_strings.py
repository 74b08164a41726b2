"""Long and mostly distinct strings: what the device decides, and what it leaves to PostgreSQL."""

import pytest

from tests.support.cluster import Cluster
from tests.support.distinct_strings import MOST_UNDECIDED, create_visits, visits
from tests.support.oracle import check_aggregate, check_answer, check_error, check_join, check_scan
from tests.support.plans import AGGREGATE, SCAN, Plan, analyze
from tests.support.pushdown import device_limits, groups_fetched
from tests.support.session import Session
from tests.support.tables import check_index, index_info
from tests.support.workers import MODES


@pytest.fixture(scope="module")
def stored(shared_server: Cluster) -> None:
    with shared_server.connect() as session:
        create_visits(session, "samples.visits")


@pytest.fixture
def reader(db: Session, stored: None) -> Session:
    """Reads samples.visits, which is not to be changed."""
    db.set("opencl.fallback", "off")
    return db


def rechecked(plan: Plan) -> int:
    return sum(scan.get("Rows Rechecked", 0) for scan in plan.all(SCAN))


@pytest.mark.parametrize(
    "condition",
    [
        "url = 'http://news/news/0'",
        "url <> ''",
        "url IN ('', 'http://Sport/news/1', 'none')",
        f"phrase IN ({', '.join(repr(f'kiosk {n}') for n in range(3000))})",
        "url LIKE '%kiosk/café%'",
        r"url LIKE '%100\%%' AND url NOT LIKE '%a\_b%'",
        "url LIKE 'http://____/%1'",
        "url LIKE '%/_/%'",
        "url LIKE 'http://天気/%'",
        "url LIKE ALL (ARRAY['%news%', '%7'])",
        "url ILIKE '%SPORT/index%'",
        r"url ~ 'kiosk/[a-z]+/1\d{3}$'",
        "url > 'http://news' AND phrase <= 'kiosk 5'",
        "starts_with(phrase, 'caf')",
        "length(url) BETWEEN 240 AND 8000",
        "octet_length(url) > length(url) + 5",
        "code = '77'",
        "token < '10000000-0000-0000-0000-000000000000'",
    ],
    ids=lambda condition: condition[:40],
)
def test_a_condition_is_decided_from_the_index(reader: Session, condition: str) -> None:
    sql = f"SELECT count(*), sum(id) FROM samples.visits WHERE {condition}"
    assert rechecked(check_aggregate(reader, sql)) <= MOST_UNDECIDED
    assert reader.rows(sql)[0][0] > 0


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "sql",
    [
        "SELECT url, count(*) FROM samples.visits GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10",
        "SELECT url, count(*) FROM samples.visits GROUP BY 1 ORDER BY 2, 1 DESC LIMIT 10",
        "SELECT DISTINCT phrase FROM samples.visits ORDER BY 1 LIMIT 10",
        "SELECT token, site, sum(amount) FROM samples.visits GROUP BY 1, 2 ORDER BY 1, 2 LIMIT 10",
        "SELECT site, min(url), max(url), max(phrase), count(DISTINCT url) FROM samples.visits GROUP BY 1",
        "SELECT count(DISTINCT token), count(DISTINCT code), avg(length(url)) FROM samples.visits",
        "SELECT phrase, min(url) FROM samples.visits GROUP BY 1 HAVING count(*) > 2",
        """SELECT CASE WHEN site = 1 THEN '' ELSE url END, count(*) FROM samples.visits
           GROUP BY 1 HAVING count(*) > 5""",
        """SELECT CASE WHEN site < 9 THEN url ELSE 'elsewhere' END, sum(amount) FROM samples.visits
           GROUP BY 1 HAVING count(*) > 5""",
    ],
    ids=lambda sql: sql[7:50],
)
def test_few_of_the_groups_leave_the_device(reader: Session, sql: str) -> None:
    node = check_aggregate(reader, sql).one(AGGREGATE)
    assert groups_fetched(node) < 300
    assert node.get("Rows Aggregated by PostgreSQL", 0) <= MOST_UNDECIDED


def test_all_groups_pass_through_a_temporary_file(reader: Session) -> None:
    reader.set("work_mem", "64kB")
    check_aggregate(reader, "SELECT url, max(phrase), count(*) FROM samples.visits GROUP BY 1")


@pytest.mark.parametrize("order", ["phrase, id", "url DESC NULLS LAST, id", "site, token DESC, id"])
def test_the_first_rows(reader: Session, order: str) -> None:
    plan = check_scan(reader, f"SELECT id, url, phrase FROM samples.visits WHERE phrase > '' ORDER BY {order} LIMIT 10")
    assert device_limits(plan)
    assert plan.one(SCAN)["Actual Rows"] < 200


@pytest.mark.parametrize("share", [3000, 7])
def test_a_string_is_a_join_key(reader: Session, share: int) -> None:
    reader.run(f"""
        CREATE TABLE pages AS SELECT url, min(id) % 5 AS kind FROM samples.visits WHERE id % {share} = 1 GROUP BY 1;
        ANALYZE pages""")
    sql = "SELECT kind, count(*) FROM samples.visits JOIN pages USING (url) {} GROUP BY 1"
    # A key that is too long for the index, on either side, may make the join fall back.
    check_answer(reader, sql.format(""))
    reader.run("DELETE FROM pages WHERE length(url) > 8000")
    check_join(reader, sql.format("WHERE id % 1009 > 0"), "visits", "pages")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM samples.visits WHERE id BETWEEN 30 AND 39 AND url ~* '(a|b|c)+.*(0|1)+'",
        "SELECT count(*) FROM samples.visits WHERE id BETWEEN 30 AND 39 AND url > 'http' COLLATE \"en-x-icu\"",
        "SELECT md5(url), count(*) FROM samples.visits WHERE id BETWEEN 30 AND 39 GROUP BY 1",
    ],
)
def test_postgresql_sees_only_the_values_of_rows_that_may_pass(reader: Session, sql: str) -> None:
    assert 0 < check_aggregate(reader, sql).one(SCAN)["Entries Evaluated"] <= 10


def test_a_bad_pattern_raises_only_where_a_row_reaches_it(reader: Session) -> None:
    check_error(reader, r"SELECT count(*) FROM samples.visits WHERE url LIKE 'http%\'", "22025")
    check_error(reader, "SELECT count(*) FROM samples.visits WHERE url ~ 'news('", "2201B")
    # The planner tries a constant pattern on its statistics.
    check_answer(reader, r"SELECT count(*) FROM samples.visits WHERE site > 99 AND url LIKE (SELECT 'http%\')")


def test_an_insert_leaves_the_sealed_segments_numbered(db: Session) -> None:
    create_visits(db)
    sql = "SELECT url, min(phrase), count(*) FROM visits GROUP BY 1 ORDER BY 3 DESC, 1 LIMIT 5"
    check_aggregate(db, sql)
    first = db.context()["bytes_uploaded"]
    for number in range(3):
        db.run(f"INSERT INTO visits (url, phrase) SELECT 'new {number}', 'a' || g FROM generate_series(1, 400) g")
        check_aggregate(db, sql)
    assert db.context()["bytes_uploaded"] - first < 400_000
    db.run_each(visits(30000, 30100), "VACUUM visits")
    check_aggregate(db, sql)


@pytest.mark.parametrize("memory", ["1MB", "1GB"])
def test_strings_are_whole_up_to_the_limit_whatever_the_memory(db: Session, memory: str) -> None:
    rows = "SELECT g, rpad(md5(g::text), g % 8193, md5(g::text)), md5(g::text)::uuid FROM generate_series({}, {}, 3) g"
    db.run_each(
        f"SET maintenance_work_mem = '{memory}'",
        "CREATE TABLE t (id int, s text, u uuid)",
        f"INSERT INTO t {rows.format(2, 8192)}",
        "CREATE INDEX t_cl ON t USING opencl (id, s, u)",
        f"INSERT INTO t {rows.format(7500, 9000)}",
        "ANALYZE t",
    )
    assert db.rows("SELECT DISTINCT encoding FROM cl_index_info('t_cl') ORDER BY 1") == [("dictionary",), ("integer",)]
    assert rechecked(check_aggregate(db, "SELECT count(*), max(length(s)), min(s) FROM t WHERE s LIKE '%abc%'")) == 0
    db.run("INSERT INTO t VALUES (0, repeat('abc', 2731))")
    assert rechecked(check_aggregate(db, "SELECT count(*), max(length(s)), max(s) FROM t WHERE s LIKE '%abc%'")) == 1
    check_index(db, "t_cl")


def test_entries_larger_than_a_page_are_sealed_and_their_pages_used_again(db: Session) -> None:
    db.run("CREATE TABLE t (id int, a text, b text, c text); CREATE INDEX t_cl ON t USING opencl (id, a, b, c)")
    insert = """INSERT INTO t SELECT g, repeat('a' || g, 900), repeat('b', g % 2 * 8000), repeat('c' || g, 1200)
                FROM generate_series(1, 400) g"""
    sizes = []
    for _ in range(4):
        db.run_each(insert, "ANALYZE t")
        assert 0 < index_info(db, "tail_rows", "t_cl") < 200
        check_aggregate(db, "SELECT min(a), count(DISTINCT c), sum(length(b)) FROM t WHERE c LIKE '%7c%'")
        check_index(db, "t_cl")
        db.run_each("DELETE FROM t WHERE id > 3", "VACUUM (INDEX_CLEANUP ON) t")
        sizes.append(db.value("SELECT pg_relation_size('t_cl')"))
    assert sizes[-1] <= 2 * sizes[0]


def test_a_pattern_that_rereads_the_text_is_matched_in_short_launches(db: Session) -> None:
    db.run("""
        CREATE TABLE t AS SELECT repeat('x', 1000) || g || repeat('a', g % 300) AS s FROM generate_series(1, 5000) g;
        CREATE INDEX ON t USING opencl (s); ANALYZE t""")

    def launches(literal: str) -> int:
        sql = f"SELECT count(*) FROM t WHERE s LIKE '%{literal}%'"
        assert "Entries Evaluated" not in check_aggregate(db, sql).one(SCAN)
        before = db.context()["kernel_launches"]
        assert db.value(sql) > 0
        return db.context()["kernel_launches"] - before

    assert launches("a" * 250) > launches("1" + "a" * 249) or "(GPU)" in db.context()["device_description"]


def test_long_values_are_sorted_within_work_mem(db: Session) -> None:
    db.run("""
        CREATE TABLE t AS SELECT g AS id, repeat('a', 4000) || g AS s FROM generate_series(1, 5000) g;
        CREATE INDEX ON t USING opencl (id, s); ANALYZE t; SET cpu_tuple_cost = 100""")
    sql = 'SELECT id FROM t WHERE id > 0 ORDER BY s COLLATE "en-x-icu" DESC LIMIT 3'
    check_answer(db, sql)
    assert ["work_mem" in reason for reason in analyze(db, sql).fallbacks()] == [True]
    db.set("work_mem", "64MB")
    assert device_limits(check_scan(db, sql))


def test_a_column_is_numbered_in_several_chains(db: Session) -> None:
    db.run("""
        CREATE TABLE t (a text COLLATE "C", b text COLLATE "C", c text COLLATE "C");
        INSERT INTO t SELECT 'a' || g, 'b' || g, 'c' || g FROM generate_series(1, 10000) g;
        CREATE INDEX ON t USING opencl (a, b, c); ANALYZE t""")
    check_aggregate(db, "SELECT max(a), max(b), max(c) FROM (TABLE t UNION ALL SELECT a, a, a FROM t) AS twice")


@pytest.mark.parametrize("condition", ["w LIKE '%ab%c_d%'", "w NOT LIKE '%00%'", "w ~ 'abc[0-4]'"])
def test_a_dictionary_that_does_not_fit_is_matched_in_pieces(db: Session, condition: str) -> None:
    """The entries that sort last are far longer than the others."""
    db.run_each(
        """CREATE TABLE words AS
           SELECT g AS id, CASE WHEN g % 50 = 0 THEN 'z' || repeat(md5(g::text), 40) ELSE md5(g::text) END AS w
           FROM generate_series(1, 40000) g;
           CREATE INDEX ON words USING opencl (id, w)""",
        "VACUUM ANALYZE words",
    )
    db.run("SET opencl.memory_limit = '1MB'")
    plan = check_aggregate(db, f"SELECT count(*), sum(id) FROM words WHERE {condition}")
    assert rechecked(plan) == 0 and plan.one(SCAN).get("Entries Evaluated", 0) < 1000, plan
    assert db.context()["bytes_allocated"] <= 2**20
