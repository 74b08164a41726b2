"""Queries that the index could slow down, because a B-tree is as good or because much work is left to one backend."""

_HOURS = "sent BETWEEN '2026-01-02 00:00Z' AND '2026-01-02 06:00Z'"
_WEEK = "sent BETWEEN '2026-01-02 00:00Z' AND '2026-01-09 00:00Z'"
_SPANS = ", ".join(f"'{15000 + 7 * number} s'" for number in range(2000))
_CUSTOMERS = ", ".join(str(17 * number) for number in range(200))


def _consumed(sql: str) -> str:
    """Sending many rows to the client would hide the plan's time."""
    return f"SELECT count(*), count(result.*) FROM ({sql} OFFSET 0) AS result"


QUERIES = {
    # A B-tree is a rival.
    "one_row": "SELECT * FROM shipments WHERE id = 4711",
    "one_customer": "SELECT count(*), sum(price) FROM shipments WHERE customer = 47",
    "some_customers": f"SELECT depot, sum(price) FROM shipments WHERE customer IN ({_CUSTOMERS}) GROUP BY 1",
    "buckets_of_hours": f"""SELECT floor(extract(epoch FROM sent) / 10) * 10, max(minutes)
        FROM shipments WHERE {_HOURS} GROUP BY 1""",
    "labels_of_hours": f"SELECT label, count(*) FROM shipments WHERE {_HOURS} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5",
    "tokens_of_hours": f"SELECT count(*), min(token) FROM shipments WHERE {_HOURS} AND token LIKE '%ab%'",
    "median_of_hours": f"""SELECT depot, percentile_disc(0.5) WITHIN GROUP (ORDER BY weight)
        FROM shipments WHERE {_HOURS} GROUP BY 1""",
    "trips_of_a_week": f"SELECT count(DISTINCT trip) FROM shipments WHERE {_WEEK}",
    "latest": "SELECT * FROM shipments ORDER BY sent DESC LIMIT 20",
    "latest_of_a_depot": "SELECT * FROM shipments WHERE depot = 7 ORDER BY sent DESC LIMIT 20",
    "extremes": "SELECT min(sent), max(id) FROM shipments",
    "any_ten": "SELECT * FROM shipments WHERE depot = 7 LIMIT 10",
    "exists": "SELECT EXISTS (SELECT FROM shipments WHERE minutes < 100)",
    "first_groups": "SELECT customer, count(*) FROM shipments GROUP BY 1 ORDER BY 1 LIMIT 10",
    "some_distinct": "SELECT DISTINCT customer FROM shipments ORDER BY 1 LIMIT 10",
    "small_join": "SELECT count(*) FROM shipments a JOIN shipments b USING (customer) WHERE a.id < 300",
    "join_of_hours": f"""SELECT b.depot, sum(b.price)
        FROM shipments a JOIN shipments b ON b.id = a.parcel WHERE a.{_HOURS} GROUP BY 1""",
    "lateral": """SELECT sum(price) FROM generate_series(1, 200) AS c,
        LATERAL (SELECT price FROM shipments WHERE customer = c ORDER BY sent DESC LIMIT 1) AS latest""",
    "for_each_row": """SELECT id, (SELECT avg(price) FROM shipments b WHERE b.customer = a.customer)
        FROM shipments a WHERE id < 500""",
    # PostgreSQL evaluates a dictionary.
    "pattern_of_few_rows": "SELECT count(*) FROM shipments WHERE parcel < 50 AND label ~* '(a|b|c)+.*(0|1)+.*x'",
    "pattern_of_all_tokens": "SELECT count(*) FROM shipments WHERE token ~ '^[0-9]+[a-f]+[0-9]+$'",
    "long_list": f"SELECT count(*) FROM shipments WHERE span IN ({_SPANS})",
    "prefix": "SELECT parcel FROM shipments WHERE token LIKE 'abc%'",
    "function_of_labels": "SELECT count(*) FROM shipments WHERE reverse(label) < '1'",
    "function_of_tokens": "SELECT left(reverse(token), 1), count(*) FROM shipments GROUP BY 1",
    "locale_order": 'SELECT id FROM shipments ORDER BY label COLLATE "und-x-icu", id LIMIT 10',
    "least_token": "SELECT depot, min(token) FROM shipments GROUP BY 1",
    "two_strings": "SELECT count(*) FROM shipments WHERE label < token",
    # Many rows or groups come back.
    "tenth_of_the_rows": _consumed("SELECT * FROM shipments WHERE depot < 5"),
    "half_from_the_index": _consumed("SELECT id, token FROM shipments WHERE depot < 25"),
    "column_outside": "SELECT max(remark), count(*) FROM shipments WHERE depot < 10",
    "condition_outside": "SELECT count(*) FROM shipments WHERE depot < 25 AND remark LIKE '%fragile%'",
    "group_for_each_row": _consumed("SELECT id, sum(price) FROM shipments GROUP BY 1"),
    "group_for_each_token": _consumed("SELECT token, count(*) FROM shipments GROUP BY 1"),
    "sorted_groups": _consumed("SELECT parcel, avg(price), avg(weight) FROM shipments GROUP BY 1 ORDER BY 1"),
    "distinct_trips": "SELECT depot, count(DISTINCT trip) FROM shipments GROUP BY 1",
    "deep_page": "SELECT id FROM shipments ORDER BY weight, id LIMIT 10 OFFSET 100000",
    "first_of_each_minute": _consumed(
        "SELECT DISTINCT ON (date_trunc('minute', sent)) * FROM shipments ORDER BY date_trunc('minute', sent), weight"
    ),
    "first_of_each_customer": _consumed("SELECT DISTINCT ON (customer) * FROM shipments ORDER BY customer, sent DESC"),
    "ranks_of_each_depot": """SELECT count(*) FROM (
        SELECT rank() OVER (PARTITION BY depot ORDER BY weight) FROM shipments) AS ranked WHERE rank <= 100""",
    "joined_rows": _consumed("SELECT a.id, b.token FROM shipments a JOIN shipments b ON b.id = a.parcel"),
    "joined_to_the_heap": """SELECT count(*), max(b.remark)
        FROM shipments a JOIN shipments b ON b.id = a.parcel WHERE a.depot = 3""",
    "joined_by_strings": "SELECT count(*) FROM shipments a JOIN shipments b ON b.token = a.label WHERE a.id < 1000",
    "union": _consumed("SELECT parcel FROM shipments UNION SELECT id FROM shipments"),
    # The backend regroups.
    "quotient": "SELECT avg(minutes / 1000.0) FROM shipments",
    "quotient_of_many": "SELECT avg(parcel / 60.0) FROM shipments",
    "root_of_many": "SELECT depot, sum(sqrt(minutes)) FROM shipments GROUP BY 1",
    "seconds": _consumed("SELECT date_trunc('second', sent), count(*) FROM shipments GROUP BY 1"),
    "minutes_as_text": _consumed("SELECT to_char(sent, 'YYYY-MM-DD HH24:MI'), count(*) FROM shipments GROUP BY 1"),
    "median_of_each_customer": _consumed(
        "SELECT customer, percentile_cont(0.5) WITHIN GROUP (ORDER BY weight) FROM shipments GROUP BY 1"
    ),
    "deviation_of_each_customer": _consumed("SELECT customer, stddev(weight), stddev(price) FROM shipments GROUP BY 1"),
    "cube": _consumed("SELECT depot, minutes, sum(price) FROM shipments GROUP BY CUBE (1, 2)"),
    "correlated_columns": "SELECT count(*) FROM shipments WHERE sqrt(parcel) > sqrt(minutes) * depot",
}
