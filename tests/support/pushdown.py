"""Which joins, limits and other operators a plan gives to the device."""

import re

from tests.support.plans import AGGREGATE, Node, Plan

INPUTS = ("Scan", "Heap Input", "Input")


def subtree(operator: Node) -> list[Node]:
    """An operator of a device plan and all those below it, each before its inputs."""
    inputs = [operator["Input"]] if "Input" in operator else operator.get("Inputs", [])
    return [operator, *(below for child in inputs for below in subtree(child))]


def all_operators(plan: Plan) -> list[Node]:
    """The operators of all the plan's device plans."""
    return [operator for node in plan.nodes() if "Device Plan" in node for operator in subtree(node["Device Plan"])]


def hash_joins(plan: Plan) -> list[Node]:
    return [operator for operator in all_operators(plan) if operator["Operator"].endswith(" Join")]


def join_kinds(plan: Plan) -> list[str]:
    """For each join on the device: Inner, Left, Full, Semi, Anti, Mark or Single."""
    return [join["Operator"].removeprefix("Hash").removesuffix("Join").strip() or "Inner" for join in hash_joins(plan)]


def joined_inputs(plan: Plan) -> dict[str, Node]:
    """The operators that read the inputs of the device's joins, by alias. Of a table's partitions it has the last."""
    leaves = [leaf for join in hash_joins(plan) for leaf in subtree(join) if leaf["Operator"] in INPUTS]
    return {re.split(" using | where ", leaf["Detail"].removeprefix("on "))[0]: leaf for leaf in leaves}


def device_joins(plan: Plan) -> set[str]:
    """The aliases of all relations that the device joins, on either side."""
    return set(joined_inputs(plan))


def device_limits(plan: Plan) -> list[Node]:
    return [node for node in plan.nodes() if "Device Limit" in node]


def operators(node: Node) -> list[Node]:
    """The operators of a node's device plan, from its top down to the first that has not exactly one input."""
    found, operator = [], node.get("Device Plan")
    while operator:
        found.append(operator)
        operator = operator.get("Input")
    return found


def operator_names(node: Node) -> list[str]:
    return [operator["Operator"] for operator in operators(node)]


def groups_fetched(node: Node) -> int:
    """How many groups an aggregate has finished in the backend, whether or not they passed HAVING there."""
    return int(node["Actual Rows"] + node.get("Rows Removed by Filter", 0))


def is_narrowed(node: Node) -> bool:
    """Whether HAVING or a limit on the device has discarded some groups before they reached the backend."""
    rows = [operator.get("Rows", 0) for operator in operators(node) if operator["Operator"] != "Aggregate"]
    return bool(rows) and rows[0] < rows[-1]


def nested_aggregates(plan: Plan) -> list[Node]:
    """The aggregates that read another's groups on the device."""
    return [node for node in plan.all(AGGREGATE) if "Aggregate" in operator_names(node)]
