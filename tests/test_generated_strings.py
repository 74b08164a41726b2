"""Generated queries on large dictionaries, in several encodings and collations."""

from random import Random

import pytest

from tests.generator.strings import Strings
from tests.support import effort
from tests.support.cluster import Cluster
from tests.support.distinct_strings import COLUMNS, UNICODE_WORDS, WORDS, create_visits, table, visits
from tests.support.oracle import difference, expected
from tests.support.session import Session

QUERIES = effort.GENERATED_QUERIES // 30


def check_generated(session: Session, seed: str) -> None:
    samples = {
        column: [
            value for (value,) in session.rows(f"SELECT {column} FROM visits WHERE id % 59 = 6 AND {column} >= ''")
        ]
        for column in ("url", "phrase", "code")
    }
    strings, launched = Strings(Random(f"{effort.SEED} {seed}"), samples, "visits"), 0
    session.set("enable_seqscan", "off")
    for _ in range(QUERIES):
        sql, before = strings.query(), session.launches()
        found = difference(session.answer(sql), expected(session, sql))
        assert not found, f"{sql}\n{found}"
        launched += session.launches() > before
    assert launched > QUERIES * 0.7


@pytest.mark.parametrize("collation", ['"C"', '"C.utf8"', '"tr-x-icu"'])
def test_collations(db: Session, collation: str) -> None:
    create_visits(db, collation=collation)
    check_generated(db, collation)


@pytest.mark.parametrize(
    ("encoding", "words"), [("LATIN1", WORDS[:9]), ("EUC_JP", ("天気", "気天", "ニュース", "ｶﾅ", "news", "é", "a_b"))]
)
def test_encodings(server: Cluster, db: Session, encoding: str, words: tuple[str, ...]) -> None:
    db.run_each(
        "DROP DATABASE IF EXISTS encoded",
        f"CREATE DATABASE encoded ENCODING {encoding} LOCALE 'C' TEMPLATE template0",
    )
    with server.connect("encoded") as session:
        session.run("CREATE EXTENSION opencl_ext")
        create_visits(session, words=words)
        check_generated(session, encoding)


def test_partitions_of_every_size_and_one_without_the_index(db: Session) -> None:
    db.run(f"{table()} PARTITION BY RANGE (id)")
    for name, low, high in (("a", 0, 11000), ("b", 11000, 11300), ("c", 11300, 23800), ("d", 23800, 30000)):
        db.run(f"CREATE TABLE {name} PARTITION OF visits FOR VALUES FROM ({low}) TO ({high})")
    db.run_each(
        visits(1, 23000, UNICODE_WORDS),
        *(f"CREATE INDEX ON {name} USING opencl ({COLUMNS})" for name in "abc"),
        visits(23001, 24000, UNICODE_WORDS),
        "ANALYZE visits",
    )
    check_generated(db, "partitions")


@pytest.mark.parametrize(("limit", "bits"), [("1MB", 64), ("8MB", 64), ("1GB", 5)])
def test_too_little_of_the_device(db: Session, limit: str, bits: int) -> None:
    create_visits(db)
    index = db.value("SELECT indexrelid::regclass::text FROM pg_index WHERE indrelid = 'visits'::regclass")
    db.run(f"ALTER INDEX {index} SET (device_bits = {bits}); SET opencl.memory_limit = '{limit}'")
    check_generated(db, limit)
