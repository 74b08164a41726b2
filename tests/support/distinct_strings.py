"""A table `visits` with so many distinct strings that the device reads their dictionaries.

Its index has two sealed segments with deleted rows, and a tail.
"""

from tests.support.session import Session
from tests.support.tables import index_info

WORDS = ("news", "Sport", "kiosk", "café", "100%", "a_b", "back\\slash", "ÉTÉ", "Index", "", "x")
UNICODE_WORDS = (*WORDS, "İstanbul", "\u0131rmak", "\u212aelvin", "погода", "天気", "🙂", "straße")
COLUMNS = "id, site, url, phrase, code, token, amount"
# So many rows have a URL that the index cannot hold, or an amount without a key.
MOST_UNDECIDED = 60


def visits(first: int, last: int, words: tuple[str, ...] = UNICODE_WORDS, table: str = "visits") -> str:
    """A few URLs are frequent, and later rows repeat some earlier ones."""
    word = f"(ARRAY[{', '.join(f'$${word}$$' for word in words)}])[1 + {{}} % {len(words)}]"
    return f"""
        INSERT INTO {table}
        SELECT g, g % 23,
               CASE WHEN g % 97 = 0 THEN NULL WHEN g % 101 = 0 THEN ''
                    WHEN g % 1009 = 0 THEN repeat('http://long/', 700) || g % 3
                    ELSE concat('http://', {word.format("n")}, '/', {word.format("n / 19")}, '/', n,
                                CASE WHEN n % 499 = 7 THEN repeat('?q=' || n, n % 900) END) END,
               CASE WHEN g % 8 = 0 THEN '' ELSE concat({word.format("g / 7")}, ' ', g * 31 % 15013) END,
               nullif(g * 7 % 12007, 5)::text, md5((g % 14001)::text)::uuid,
               CASE WHEN g % 1013 = 0 THEN 'NaN' ELSE g % 89 * 0.25 END
        FROM generate_series({first}, {last}) g,
             LATERAL (SELECT CASE WHEN g % 10 = 0 THEN g % 70 ELSE g * 7919 % 17011 END) AS picked (n)"""


def table(name: str = "visits", collation: str = '"C"') -> str:
    return f"""
        CREATE TABLE {name} (id int, site int, url text COLLATE {collation}, phrase varchar COLLATE {collation},
                             code char(7) COLLATE {collation}, token uuid, amount numeric(6, 2))"""


def create_visits(
    session: Session, name: str = "visits", collation: str = '"C"', words: tuple[str, ...] = UNICODE_WORDS
) -> None:
    session.run_each(
        f"{table(name, collation)} WITH (autovacuum_enabled = off)",
        visits(1, 12000, words, name),
        f"CREATE INDEX ON {name} USING opencl ({COLUMNS})",
        visits(12001, 23000, words, name),
        f"DELETE FROM {name} WHERE id % 41 = 0",
        f"VACUUM (ANALYZE, INDEX_CLEANUP ON) {name}",
        visits(23001, 24500, words, name),
        f"DELETE FROM {name} WHERE id % 1201 = 0",
    )
    index = session.value("SELECT indexrelid::regclass::text FROM pg_index WHERE indrelid = %s::regclass", (name,))
    assert index_info(session, "segments", index) == 2
    assert index_info(session, "tail_rows", index) == 1500
