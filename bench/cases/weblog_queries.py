"""Queries in the shapes of ClickBench's 43 and in its order, counted from 1, with the constants that vary."""

from datetime import timedelta
from random import Random

from bench.comparison import Query
from bench.datasets.weblog import DAYS, FIRST_DAY, Weblog, identifier
from bench.datasets.weblog_text import RARE_WORDS

_VIEWS = "count(*) AS views"
_USERS = "count(DISTINCT user_id) AS users"
_TOP_VIEWS = "ORDER BY views DESC LIMIT 10"
_TOP_USERS = "ORDER BY users DESC LIMIT 10"
_SEARCHED = "search_phrase <> ''"
_ENGAGEMENT = f"{_VIEWS}, sum(is_reload), avg(screen_width)"
_SITE_MONTH = "site_id = {site} AND viewed_on >= '{first_day}' AND viewed_on <= '{last_day}' AND is_reload = 0"
_HOST = r"regexp_replace(referrer, '^[a-z]+://(?:www\.)?([^/]+)/.*$', '\1')"
_FOUND_THROUGH = "CASE WHEN search_engine = 0 AND ad_network = 0 THEN referrer ELSE '' END"

_TEMPLATES = (
    # Totals.
    "SELECT count(*) FROM weblog",
    "SELECT count(*) FROM weblog WHERE ad_network <> 0",
    "SELECT sum(ad_network), count(*), avg(screen_width) FROM weblog",
    "SELECT avg(user_id) FROM weblog",
    "SELECT count(DISTINCT user_id) FROM weblog",
    "SELECT count(DISTINCT search_phrase) FROM weblog",
    "SELECT min(viewed_on), max(viewed_on) FROM weblog",
    # The leading groups, from few groups to millions.
    f"SELECT ad_network, {_VIEWS} FROM weblog WHERE ad_network <> 0 GROUP BY ad_network ORDER BY views DESC",
    f"SELECT region_id, {_USERS} FROM weblog GROUP BY region_id {_TOP_USERS}",
    f"SELECT region_id, sum(ad_network), {_VIEWS}, avg(screen_width), {_USERS} FROM weblog GROUP BY 1 {_TOP_VIEWS}",
    f"SELECT phone_model, {_USERS} FROM weblog WHERE phone_model <> '' GROUP BY 1 {_TOP_USERS}",
    f"SELECT phone_make, phone_model, {_USERS} FROM weblog WHERE phone_model <> '' GROUP BY 1, 2 {_TOP_USERS}",
    f"SELECT search_phrase, {_VIEWS} FROM weblog WHERE {_SEARCHED} GROUP BY 1 {_TOP_VIEWS}",
    f"SELECT search_phrase, {_USERS} FROM weblog WHERE {_SEARCHED} GROUP BY 1 {_TOP_USERS}",
    f"SELECT search_engine, search_phrase, {_VIEWS} FROM weblog WHERE {_SEARCHED} GROUP BY 1, 2 {_TOP_VIEWS}",
    f"SELECT user_id, {_VIEWS} FROM weblog GROUP BY 1 {_TOP_VIEWS}",
    f"SELECT user_id, search_phrase, {_VIEWS} FROM weblog GROUP BY 1, 2 {_TOP_VIEWS}",
    f"SELECT user_id, search_phrase, {_VIEWS} FROM weblog GROUP BY 1, 2 LIMIT 10",
    f"""SELECT user_id, extract(minute FROM viewed_at) AS past_hour, search_phrase, {_VIEWS} FROM weblog
        GROUP BY 1, 2, 3 {_TOP_VIEWS}""",
    # Searches, and the first rows.
    "SELECT user_id FROM weblog WHERE user_id = {user}",
    "SELECT count(*) FROM weblog WHERE url LIKE '%{word}%'",
    f"""SELECT search_phrase, min(url), {_VIEWS} FROM weblog WHERE url LIKE '%{{word}}%' AND {_SEARCHED}
        GROUP BY 1 {_TOP_VIEWS}""",
    f"""SELECT search_phrase, min(url), min(title), {_VIEWS}, {_USERS} FROM weblog
        WHERE title LIKE '%{{capitalized_word}}%' AND url NOT LIKE '%.{{word}}.%' AND {_SEARCHED}
        GROUP BY 1 {_TOP_VIEWS}""",
    "SELECT * FROM weblog WHERE url LIKE '%{word}%' ORDER BY viewed_at LIMIT 10",
    f"SELECT search_phrase FROM weblog WHERE {_SEARCHED} ORDER BY viewed_at LIMIT 10",
    f"SELECT search_phrase FROM weblog WHERE {_SEARCHED} ORDER BY search_phrase LIMIT 10",
    f"SELECT search_phrase FROM weblog WHERE {_SEARCHED} ORDER BY viewed_at, search_phrase LIMIT 10",
    # Computed values.
    f"""SELECT site_id, avg(length(url)) AS mean_length, {_VIEWS} FROM weblog WHERE url <> ''
        GROUP BY 1 HAVING count(*) > {{many_views}} ORDER BY mean_length DESC LIMIT 25""",
    f"""SELECT {_HOST} AS host, avg(length(referrer)) AS mean_length, {_VIEWS}, min(referrer) FROM weblog
        WHERE referrer <> '' GROUP BY 1 HAVING count(*) > {{many_views}} ORDER BY mean_length DESC LIMIT 25""",
    "SELECT sum(screen_width), {shifted_sums} FROM weblog",
    # Nearly as many groups as rows.
    f"SELECT search_engine, client_addr, {_ENGAGEMENT} FROM weblog WHERE {_SEARCHED} GROUP BY 1, 2 {_TOP_VIEWS}",
    f"SELECT view_id, client_addr, {_ENGAGEMENT} FROM weblog WHERE {_SEARCHED} GROUP BY 1, 2 {_TOP_VIEWS}",
    f"SELECT view_id, client_addr, {_ENGAGEMENT} FROM weblog GROUP BY 1, 2 {_TOP_VIEWS}",
    f"SELECT url, {_VIEWS} FROM weblog GROUP BY 1 {_TOP_VIEWS}",
    f"SELECT {{step}} AS tag, url, {_VIEWS} FROM weblog GROUP BY 1, 2 {_TOP_VIEWS}",
    f"SELECT client_addr, {{shifted_addresses}}, {_VIEWS} FROM weblog GROUP BY 1, 2, 3, 4 {_TOP_VIEWS}",
    # One site's dashboard.
    f"SELECT url, {_VIEWS} FROM weblog WHERE {_SITE_MONTH} AND is_excluded = 0 AND url <> '' GROUP BY 1 {_TOP_VIEWS}",
    f"""SELECT title, {_VIEWS} FROM weblog WHERE {_SITE_MONTH} AND is_excluded = 0 AND title <> ''
        GROUP BY 1 {_TOP_VIEWS}""",
    f"""SELECT url, {_VIEWS} FROM weblog WHERE {_SITE_MONTH} AND is_outbound <> 0 AND is_download = 0
        GROUP BY 1 {_TOP_VIEWS} OFFSET {{far}}""",
    f"""SELECT traffic_source, search_engine, ad_network, {_FOUND_THROUGH} AS origin, url, {_VIEWS} FROM weblog
        WHERE {_SITE_MONTH} GROUP BY 1, 2, 3, 4, 5 {_TOP_VIEWS} OFFSET {{far}}""",
    f"""SELECT url_hash, viewed_on, {_VIEWS} FROM weblog
        WHERE {_SITE_MONTH} AND traffic_source IN (-1, {{source}}) AND referrer_hash = {{referrer_hash}}
        GROUP BY 1, 2 {_TOP_VIEWS} OFFSET {{near}}""",
    f"""SELECT window_width, window_height, {_VIEWS} FROM weblog
        WHERE {_SITE_MONTH} AND is_excluded = 0 AND url_hash = {{url_hash}}
        GROUP BY 1, 2 {_TOP_VIEWS} OFFSET {{far}}""",
    f"""SELECT date_trunc('minute', viewed_at) AS bucket, {_VIEWS} FROM weblog
        WHERE site_id = {{site}} AND viewed_on >= '{{day}}' AND viewed_on <= '{{next_day}}'
          AND is_reload = 0 AND is_excluded = 0
        GROUP BY 1 ORDER BY bucket LIMIT 10 OFFSET {{far}}""",
)
QUERIES = {f"q{number}": template for number, template in enumerate(_TEMPLATES, 1)}


def _constants(random: Random, dataset: Weblog) -> dict[str, object]:
    """Thresholds and offsets shrink with a small table, so that the answers are not empty."""
    word, step = random.choice(RARE_WORDS), random.randint(1, 9)
    day = FIRST_DAY + timedelta(days=random.randrange(DAYS - 1))
    far = round(random.randint(900, 1100) * min(1.0, dataset.scale / 10))
    return {
        "user": identifier("user", random.randrange(dataset.users // 100 + 1)),
        "word": word,
        "capitalized_word": word.capitalize(),
        "many_views": round(dataset.rows * random.uniform(0.0009, 0.0011)),
        "step": step,
        "shifted_sums": ", ".join(f"sum(screen_width + {step + shift})" for shift in range(89)),
        "shifted_addresses": ", ".join(f"client_addr - {step + shift}" for shift in range(3)),
        # Each of these sites has about 0.75% of the rows.
        "site": random.randint(13, 17),
        "first_day": FIRST_DAY + timedelta(days=random.randint(0, 1)),
        "last_day": FIRST_DAY + timedelta(days=DAYS - random.randint(1, 2)),
        "day": day,
        "next_day": day + timedelta(days=1),
        "source": random.randint(3, 6),
        "referrer_hash": identifier("referrer", random.randint(1, 2)),
        "url_hash": identifier("url", random.randint(0, 1)),
        "far": far,
        "near": far // 10,
    }


def writer(template: str, dataset: Weblog) -> Query:
    return lambda random: template.format_map(_constants(random, dataset))
