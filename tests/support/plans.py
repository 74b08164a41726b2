"""Reading EXPLAIN (FORMAT JSON)."""

import json
from collections.abc import Iterator
from typing import Any

from tests.support.session import Params, Session

SCAN = "OpenCLScan"
AGGREGATE = "OpenCLAggregate"
JOIN = "OpenCLJoin"

Node = dict[str, Any]


class Plan:
    def __init__(self, root: Node) -> None:
        self.root = root

    def __repr__(self) -> str:
        return json.dumps(self.root, indent=1)

    def nodes(self) -> Iterator[Node]:
        pending = [self.root]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.get("Plans", [])))

    def node_types(self) -> set[str]:
        return {node["Node Type"] for node in self.nodes()}

    def all(self, provider: str) -> list[Node]:
        return [node for node in self.nodes() if node.get("Custom Plan Provider") == provider]

    def one(self, provider: str) -> Node:
        found = self.all(provider)
        assert len(found) == 1, f"expected one {provider} in {self}"
        return found[0]

    def uses_device(self) -> bool:
        return bool(self.all(SCAN) or self.all(AGGREGATE) or self.all(JOIN))

    def fallbacks(self) -> list[str]:
        return [node["Fallback"] for node in self.nodes() if "Fallback" in node]

    def decided_on_device(self) -> bool:
        """Whether PostgreSQL had to evaluate no condition for any row of the device's scans."""
        scans = self.all(SCAN)
        helped = any("Filter" in scan or scan.get("Rows Rechecked") for scan in scans)
        return bool(scans) and not helped and not self.fallbacks()


def explain(session: Session, sql: str, params: Params = None) -> Plan:
    return Plan(session.value(f"EXPLAIN (FORMAT JSON) {sql}", params)[0]["Plan"])


def analyze(session: Session, sql: str, params: Params = None) -> Plan:
    return Plan(session.value(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}", params)[0]["Plan"])
