"""Times a query, and reports any part of it that the planner did not push down to the device."""

from collections.abc import Callable
from dataclasses import replace

from bench.comparison import Comparison, compare, draw
from bench.plans import Plan, explain
from bench.run import Run
from bench.targets import at_most

# Names the parts of a query that its plan does not give to the device.
PlanCheck = Callable[[Plan], list[str]]


def joins(*aliases: str) -> PlanCheck:
    def missing(plan: Plan) -> list[str]:
        return [f"the join to {alias}" for alias in aliases if alias not in plan.joined] + aggregation(plan)

    return missing


def aggregation(plan: Plan) -> list[str]:
    return [] if "OpenCLAggregate" in plan.values("Custom Plan Provider") else ["the aggregation"]


def limit(plan: Plan) -> list[str]:
    return [] if plan.values("Device Limit") else ["the limit"]


def compare_pushdown(run: Run, comparison: Comparison, missing: PlanCheck) -> dict[str, float]:
    """Like `compare`, but a part that stayed with PostgreSQL only misses a target, and the times are still taken."""
    if run.opencl is None:
        return compare(run, comparison)
    [sql] = draw(run, comparison.query, 1)
    planned = not missing(explain(run.opencl, sql))
    medians = compare(run, replace(comparison, may_upload=True, needs_device=planned))

    plan = explain(run.opencl, sql, analyze=planned)
    run.report.note("plan", plan.outline)
    run.report.figure("planning time", plan.planning_ms, "ms")
    if kernel_times := plan.values("Kernel Time"):
        run.report.figure("kernel time", sum(kernel_times), "ms")
        run.report.figure("heap fetches", sum(plan.values("Heap Fetches")), "")
    left = missing(plan) + [f"all, after a fallback: {reason}" for reason in plan.values("Fallback")]
    run.report.figure("parts left to PostgreSQL", len(left), "", at_most(0))
    if left:
        run.report.note("NOT ON THE DEVICE", "; ".join(left))
    return medians
