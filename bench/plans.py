"""Reads EXPLAIN's JSON."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bench.errors import BenchError
from bench.libpq import Connection

Node = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    document: dict[str, Any]

    @property
    def planning_ms(self) -> float:
        return float(self.document["Planning Time"])

    @property
    def cost(self) -> float:
        return float(self.document["Plan"]["Total Cost"])

    @property
    def uses_device(self) -> bool:
        return any(map(is_device_node, self.nodes()))

    @property
    def outline(self) -> str:
        return " > ".join(map(node_name, self.nodes()))

    @property
    def device_scan(self) -> Node:
        for node in self.nodes():
            if node_name(node) == "OpenCLScan":
                return node
        raise BenchError(f"the plan has no OpenCLScan: {self.outline}")

    @property
    def joined(self) -> set[str]:
        """The aliases of the relations that the device joins."""
        operators = [operator for top in self.values("Device Plan") for operator in _subtree(top)]
        joins = [operator for operator in operators if operator["Operator"].endswith(" Join")]
        leaves = [leaf for join in joins for leaf in _subtree(join) if leaf["Operator"].endswith(("Scan", "Input"))]
        return {leaf["Detail"].split()[1] for leaf in leaves}

    def values(self, key: str) -> list[Any]:
        """Returns the value of this property for each node that has it."""
        return [node[key] for node in self.nodes() if key in node]

    def nodes(self) -> Iterator[Node]:
        pending = [self.document["Plan"]]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.get("Plans", [])))


def explain(connection: Connection, sql: str, analyze: bool = False, timing: bool = True) -> Plan:
    text = connection.value(f"EXPLAIN (ANALYZE {analyze}, TIMING {analyze and timing}, SUMMARY, FORMAT JSON) {sql}")
    return Plan(json.loads(text or "")[0])


def _subtree(operator: Node) -> Iterator[Node]:
    yield operator
    for child in [operator["Input"]] if "Input" in operator else operator.get("Inputs", []):
        yield from _subtree(child)


def is_device_node(node: Node) -> bool:
    return node_name(node).startswith("OpenCL")


def node_name(node: Node) -> str:
    return str(node.get("Custom Plan Provider", node["Node Type"]))
