"""An ORDER BY of group keys and exact aggregates, which OpenCLAggregate meets by itself."""

import pytest

from tests.support.cluster import Cluster
from tests.support.fake_worker import FakeWorker
from tests.support.oracle import check_aggregate, expected
from tests.support.plans import AGGREGATE, explain
from tests.support.session import Session
from tests.support.tables import create_items, insert_items


def check_sorted(db: Session, sql: str) -> None:
    plan = check_aggregate(db, sql)
    assert "Sorted By" in plan.one(AGGREGATE), plan
    assert "Sort" not in plan.node_types(), plan
    assert db.answer(sql) == expected(db, sql)


@pytest.mark.parametrize(
    ("keys", "order"),
    [
        ("zone", "zone"),
        ("zone", "zone DESC"),
        ("passengers, shared", "shared NULLS FIRST, passengers DESC NULLS LAST"),
        ("paid_by, distance", "paid_by DESC, distance"),
        ("date_trunc('week', picked_up), fare", "1 DESC, 2 NULLS FIRST"),
        ("driver % 7 - 3", "1"),
    ],
)
def test_directions_and_nulls(db: Session, keys: str, order: str) -> None:
    check_sorted(db, f"SELECT {keys}, sum(tip) FROM trips WHERE tip < 3 GROUP BY {keys} ORDER BY {order}")


@pytest.mark.parametrize(
    "order",
    ["count(*) DESC, driver", "sum(fare) NULLS FIRST, driver DESC", "min(fare) DESC, max(id)", "shared, sum(id), 1"],
)
def test_exact_aggregates(db: Session, order: str) -> None:
    check_sorted(db, f"SELECT driver, shared, sum(tip) FROM trips WHERE id < 2500 GROUP BY 1, 2 ORDER BY {order}, 2")


def test_a_sum_that_is_nan_sorts_last(db: Session) -> None:
    create_items(db)
    db.run("INSERT INTO items (k, amount) VALUES (3, 'NaN'), (200, 'NaN'), (201, NULL), (202, -5)")
    for order in ("sum(amount)", "max(amount) DESC", "min(amount) NULLS FIRST"):
        check_sorted(db, f"SELECT k, count(*) FROM items GROUP BY k ORDER BY {order}, k")


@pytest.mark.parametrize("order", ['zone COLLATE "en-x-icu"', "zone USING ~>~", "lower(zone), zone", "zone LIMIT 3"])
def test_other_orders_keep_their_meaning(db: Session, order: str) -> None:
    sql = f"SELECT zone, count(*) FROM trips GROUP BY zone HAVING sum(tip) > 1 ORDER BY {order}"
    check_aggregate(db, sql)
    assert db.answer(sql) == expected(db, sql)


def test_a_columns_collation_over_partitions(db: Session) -> None:
    db.run_each(
        """CREATE TABLE items (id int, k int, amount numeric, label text COLLATE "en-x-icu") PARTITION BY RANGE (id);
           CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (2000);
           CREATE TABLE unindexed PARTITION OF items DEFAULT;
           CREATE INDEX ON low USING opencl (id, k, amount, label)""",
        insert_items(1, 2100),
        "UPDATE items SET label = upper(label) WHERE k % 3 = 0",
        "INSERT INTO items (id, label) VALUES (1, repeat('b', 300)), (3000, 'Écluse'), (3001, NULL)",
        "VACUUM ANALYZE items",
    )
    check_sorted(db, "SELECT label, count(*) FROM items GROUP BY label ORDER BY label DESC")


def test_a_fallback_is_sorted_too(server: Cluster, fresh: Session) -> None:
    sql = "SELECT driver, zone, sum(tip) FROM trips WHERE tip < 3 GROUP BY 1, 2 ORDER BY 2 DESC, 1"
    fresh.set("opencl.worker_path", FakeWorker(server, "exit 1").path)
    assert "Sorted By" in explain(fresh, sql).one(AGGREGATE)
    assert fresh.answer(sql) == expected(fresh, sql)
    assert len(fresh.take_notices("WARNING")) == 1
