"""The tables of the fixture `cold`, and sessions that weigh waiting for the device against PostgreSQL's plan."""

from tests.support.cluster import Cluster
from tests.support.plans import Plan
from tests.support.session import Session

COLD = "the device is not ready yet, and PostgreSQL is quicker than waiting for it"
TOTALS = "SELECT k, sum(v) FROM facts WHERE id > 5 GROUP BY k"
DISTINCT_WORDS = "SELECT count(DISTINCT word) FROM facts"
FACTS = "AS SELECT g AS id, g % 100 AS k, g * 7919::bigint AS v, md5(g::text) AS word FROM generate_series(1, 150000) g"


def create_facts(session: Session) -> None:
    """Makes the tables `facts` and `names`, and has the kernels built."""
    session.run_each(
        f"""CREATE TABLE facts {FACTS}; CREATE INDEX facts_cl ON facts USING opencl (id, k, v, word);
            CREATE TABLE names AS SELECT g AS k, g % 3 AS kind FROM generate_series(0, 99) g""",
        "VACUUM ANALYZE",
        "SELECT cl_prewarm('facts_cl')",
    )


def connect(cluster: Cluster, mode: str = "backend") -> Session:
    session = cluster.connect()
    session.run(f"SET enable_seqscan = on; SET opencl.context = {mode}")
    return session


def scale_costs(session: Session, factor: float) -> None:
    for name, default in (("seq_page_cost", 1), ("cpu_tuple_cost", 0.01), ("cpu_operator_cost", 0.0025)):
        session.set(name, default * factor)


def uploaded(plan: Plan) -> int:
    assert plan.uses_device() and not plan.fallbacks(), plan
    return sum(node.get("Bytes Uploaded", 0) for node in plan.nodes())
