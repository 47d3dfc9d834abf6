"""The instruction budget that a tuned plan must meet on a node."""

from fuzzymote.features.plan import Plan

__all__ = ["MAX_INSTRUCTION_COUNT", "Plan", "estimate_instruction_count"]

MAX_INSTRUCTION_COUNT = 10_000

# Xtensa instructions per sample, from counts of the kernel's machine code.
_BASE_COST = 100
_INPUT_COST = 200
_KIND_COSTS = {
    "reading": 60,
    "macd": 320,
    "difference": 500,
    "mean": 500,
    "slope": 520,
    "distance": 700,
    "hurst": 2000,
}
_DEFAULT_KIND_COST = 1150
_DISTANCE_COST_PER_INPUT = 90
_HURST_COST_PER_SAMPLE = 80


def estimate_instruction_count(plan: Plan) -> int:
    """Return a slight overestimate of the Xtensa instructions that `plan` takes per sample."""
    instruction_count = _BASE_COST + _INPUT_COST * len(plan.inputs)
    for feature in plan.features:
        instruction_count += _KIND_COSTS.get(feature.kind, _DEFAULT_KIND_COST)
        if feature.kind == "distance":
            instruction_count += _DISTANCE_COST_PER_INPUT * len(plan.inputs)
        elif feature.kind == "hurst":
            instruction_count += _HURST_COST_PER_SAMPLE * feature.width
    return instruction_count
