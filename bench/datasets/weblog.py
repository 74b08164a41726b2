"""A month of page views in the order of time, with about the proportions of ClickBench's table."""

import functools
import zlib
from datetime import date

import duckdb

from bench.datasets.derived import Derived
from bench.datasets.draws import below, bits, chance, pick, skewed
from bench.datasets.weblog_text import address, phrase, title

FIRST_DAY = date(2024, 5, 1)
DAYS = 31

_ROWS_PER_SCALE = 2_000_000
_SITES, _REGIONS = 6500, 9000
# Distinct values as a share of the rows. A title serves two URLs.
_USERS, _ADDRESSES, _URLS, _REFERRERS, _PHRASES = 0.18, 0.10, 0.18, 0.20, 0.06
_WITH_PHRASE = 0.13
# Multiplying a row's number by a prime, modulo the number of rows, shuffles the rows.
_SHUFFLES = {"user": 2_654_435_761, "url": 2_246_822_519, "referrer": 3_266_489_917, "phrase": 1_610_612_741}
_SCREEN_WIDTHS = (1920, 1366, 1536, 1280, 1440, 1600, 360, 1024, 390, 1680, 2560, 414, 768, 320, 3840, 800)
_PHONE_LINES = ("Aster", "Birch", "Cedar", "Dahlia", "Elm", "Fern", "Hazel", "Iris", "Larch", "Maple", "Olive")


@functools.cache
def identifier(name: str, rank: int) -> int:
    """The user_id, url_hash or referrer_hash of a rank, where the most frequent is 0."""
    [(value,)] = duckdb.execute(f"SELECT {_identifier(name, str(rank))}").fetchall()
    return int(value)


def _identifier(name: str, rank: str) -> str:
    return bits(rank, f"{name} id")


class Weblog(Derived):
    benchmark = "weblog"
    table = "weblog"
    key = None
    # The collation makes PostgreSQL order strings as DuckDB does, whatever the database's locale is.
    columns = """
        view_id bigint NOT NULL,
        viewed_at timestamp NOT NULL,
        viewed_on date NOT NULL,
        site_id integer NOT NULL,
        user_id bigint NOT NULL,
        client_addr integer NOT NULL,
        region_id integer NOT NULL,
        url_hash bigint NOT NULL,
        referrer_hash bigint NOT NULL,
        traffic_source smallint NOT NULL,
        search_engine smallint NOT NULL,
        ad_network smallint NOT NULL,
        screen_width smallint NOT NULL,
        window_width smallint NOT NULL,
        window_height smallint NOT NULL,
        phone_make smallint NOT NULL,
        is_reload smallint NOT NULL,
        is_excluded smallint NOT NULL,
        is_outbound smallint NOT NULL,
        is_download smallint NOT NULL,
        phone_model text COLLATE "C" NOT NULL,
        search_phrase text COLLATE "C" NOT NULL,
        title text COLLATE "C" NOT NULL,
        url text COLLATE "C" NOT NULL,
        referrer text COLLATE "C" NOT NULL"""

    @property
    def rows(self) -> int:
        return max(100, round(_ROWS_PER_SCALE * self.scale))

    @property
    def users(self) -> int:
        return round(_USERS * self.rows)

    @property
    def identity(self) -> str:
        """The rows change with the generating query, and may with DuckDB's hash function."""
        return f"{self.rows} views, {zlib.crc32(self.query(0, 1).encode()):08x}, by DuckDB {duckdb.__version__}"

    def query(self, part: int, parts: int) -> str:
        """The shares take turns, so that PostgreSQL's table fills in about the order of time."""
        return self._select(f"range({part}, {self.rows}, {parts})")

    def fill_duckdb(self, connection: duckdb.DuckDBPyConnection, part: int, parts: int) -> None:
        """DuckDB stores each share in one piece, so here a share is a span of time."""
        numbers = f"range({self.rows * part // parts}, {self.rows * (part + 1) // parts})"
        connection.execute(f"INSERT INTO {self.table} {self._select(numbers)}")

    def _select(self, numbers: str) -> str:
        """A user keeps one address, region, screen and phone. Sites are numbered by rank, from 1."""
        ranks = f"""
            SELECT n, timestamp '{FIRST_DAY}' + to_seconds(n * {DAYS * 86400} // {self.rows}) AS moment,
                   {self._rank("user", _USERS, flatness=30)} AS visitor,
                   {self._rank("url", _URLS, flatness=1)} AS page,
                   {self._rank("referrer", _REFERRERS, flatness=0.1)} AS origin,
                   CASE WHEN {self._shuffled("phrase")} < {round(_WITH_PHRASE * self.rows)}
                        THEN {self._rank("phrase", _PHRASES, flatness=5)} END AS search,
                   {pick(_SCREEN_WIDTHS, skewed(len(_SCREEN_WIDTHS), "visitor", "screen"))} AS screen,
                   CASE WHEN {chance(0.06, "visitor", "mobile")} THEN {skewed(165, "visitor", "phone")} END AS phone
            FROM {numbers} AS numbers (n)"""
        household = f"visitor * {round(100 * _ADDRESSES)} // {round(100 * _USERS)}"
        return f"""
            SELECT {_identifier("view", "n")}, moment, moment::date, 1 + {skewed(_SITES, "n", "site")},
                   {_identifier("user", "visitor")}, (1 + {household}) * 2654435761 % 4000000007 - 2000000000,
                   1 + {skewed(_REGIONS, "visitor", "region")},
                   {_identifier("url", "page")}, {_identifier("referrer", "origin")},
                   {skewed(10, "n", "source")} - 1,
                   CASE WHEN search IS NULL THEN 0 ELSE 1 + {skewed(90, "n", "engine", flatness=0.05)} END,
                   CASE WHEN {chance(0.006, "n", "advert")} THEN 1 + {skewed(18, "n", "network")} ELSE 0 END,
                   screen, screen - {skewed(300, "visitor", "margin")}, 400 + {below(600, "visitor", "height")},
                   coalesce(1 + phone % 44, 0),
                   {chance(0.07, "n", "reload")}::int, {chance(0.08, "n", "excluded")}::int,
                   {chance(0.07, "n", "outbound")}::int, {chance(0.005, "n", "download")}::int,
                   coalesce({pick(_PHONE_LINES, f"phone % {len(_PHONE_LINES)}")} || ' ' || 1 + phone // 11, ''),
                   CASE WHEN search IS NULL THEN '' ELSE {phrase("search")} END,
                   {title("page // 2")}, {address("page", "url")},
                   CASE WHEN origin = 0 THEN '' ELSE {address("origin", "referrer")} END
            FROM ({ranks})"""

    def _shuffled(self, name: str) -> str:
        return f"(n * {_SHUFFLES[name]} % {self.rows})"

    def _rank(self, name: str, share: float, flatness: float) -> str:
        """Each rank goes to one row, which fixes the number of distinct values. The other rows favour low ranks."""
        count, shuffled = round(share * self.rows), self._shuffled(name)
        return f"CASE WHEN {shuffled} < {count} THEN {shuffled} ELSE {skewed(count, 'n', name, flatness)} END"
