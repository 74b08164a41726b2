"""Which joins and limits a plan gives to the device."""

from tests.support.plans import Node, Plan


def device_joins(plan: Plan) -> set[str]:
    """The aliases of the small tables that the device probes."""
    return {alias for node in plan.nodes() for alias in node.get("Device Joins", [])}


def device_limits(plan: Plan) -> list[Node]:
    return [node for node in plan.nodes() if "Device Limit" in node]
