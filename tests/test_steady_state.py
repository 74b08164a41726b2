"""Autovacuum alone keeps a busy table's index near the size of a fresh one."""

import pytest

from tests.support.cluster import NewCluster
from tests.support.processes import wait_until
from tests.support.tables import check_index, check_items, create_items

AUTOVACUUM = {"autovacuum": "on", "autovacuum_naptime": "1s", "autovacuum_vacuum_cost_delay": 0}
SIZE = "SELECT pg_relation_size('items_cl')"
# Autovacuum passes over a page that is pinned, and does not come back for so few rows.
VACUUMED = """
    SELECT n_dead_tup < 1000 AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'autovacuum worker')
    FROM pg_stat_user_tables WHERE relname = 'items'"""


@pytest.mark.parametrize("burst", [3, 10], ids=["in bursts", "at once"])
def test_ten_rewrites_leave_the_index_within_twice_a_fresh_one(new_cluster: NewCluster, burst: int) -> None:
    cluster = new_cluster(AUTOVACUUM)
    cluster.create()
    with cluster.connect() as session:
        create_items(session, 60_000)
        for done in range(1, 11):
            session.run("UPDATE items SET k = (k + 1) % 100")
            if done % burst == 0 or done == 10:
                session.run("SELECT pg_stat_force_next_flush()")
                wait_until(lambda: session.value(VACUUMED), "autovacuum", 120)
        settled = session.value(SIZE)
        check_items(session)
        check_index(session)
        session.run("REINDEX INDEX items_cl")
        assert settled <= 2 * session.value(SIZE)
