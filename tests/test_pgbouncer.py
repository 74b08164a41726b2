"""Behind PgBouncer in transaction mode, a context stays with its backend while clients come and go."""

from contextlib import ExitStack

import pytest

from tests.support.cluster import NewCluster
from tests.support.oracle import assert_same, expected, on_device
from tests.support.pgbouncer import pool
from tests.support.session import Session
from tests.support.tables import ITEM_SCAN, ITEM_TOTALS, create_items
from tests.support.workers import MODES, all_at_once, workers

BACKENDS = 2
CLIENTS = 8


@pytest.mark.parametrize("context", MODES)
def test_many_clients_share_the_contexts_of_a_few_backends(new_cluster: NewCluster, context: str) -> None:
    cluster = new_cluster({"opencl.context": context})
    cluster.create()
    with ExitStack() as stack:
        direct = stack.enter_context(cluster.connect())
        create_items(direct)
        answers = {sql: expected(direct, sql) for sql in (ITEM_SCAN, ITEM_TOTALS)}
        conninfo = stack.enter_context(pool(cluster, BACKENDS))

        def transactions(client: Session) -> set[int]:
            pids = set()
            for end in ("COMMIT", "ROLLBACK") * 5:
                client.run("BEGIN")
                for sql, answer in answers.items():
                    with on_device(client):
                        assert_same(client.answer(sql), answer)
                pids.add(client.context()["worker_pid"])
                client.run(end)
            return pids

        clients = [stack.enter_context(Session(conninfo)) for _ in range(CLIENTS)]
        used = set().union(*all_at_once(clients, transactions))
        assert used == {worker["pid"] for worker in workers(direct, context)}
        assert len(used) == (BACKENDS if context == "backend" else 1)
