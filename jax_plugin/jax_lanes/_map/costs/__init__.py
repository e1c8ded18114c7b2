"""How long XLA takes for a call, roughly. The library prices the engine."""

from jax_lanes._map.costs.accelerator import OnAccelerator
from jax_lanes._map.costs.cpu import OnCpu
from jax_lanes._map.costs.estimates import Costs
from jax_lanes._map.element import Call
from jax_lanes._map.form import Form

__all__ = ["Costs", "costs_of"]


def costs_of(call: Call, form: Form, size: float, platform: str | None) -> Costs:
    return (OnCpu if platform == "cpu" else OnAccelerator)(call, form, size)
