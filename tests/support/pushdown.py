"""Which joins, limits and other operators a plan gives to the device."""

from tests.support.plans import AGGREGATE, Node, Plan


def device_joins(plan: Plan) -> set[str]:
    """The aliases of the small tables that the device probes."""
    return {alias for node in plan.nodes() for alias in node.get("Device Joins", [])}


def device_limits(plan: Plan) -> list[Node]:
    return [node for node in plan.nodes() if "Device Limit" in node]


def operators(node: Node) -> list[Node]:
    """The operators of a node's device plan, from its top."""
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
    """Whether the operators above an aggregate's groups have kept some of them from the backend."""
    rows = [operator.get("Rows", 0) for operator in operators(node) if operator["Operator"] != "Aggregate"]
    return bool(rows) and rows[0] < rows[-1]


def nested_aggregates(plan: Plan) -> list[Node]:
    """The aggregates that read another's groups on the device."""
    return [node for node in plan.all(AGGREGATE) if "Aggregate" in operator_names(node)]
