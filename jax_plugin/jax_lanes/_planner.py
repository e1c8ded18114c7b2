"""The one rule by which `map` and `choose` get their strategy: filter, and take the least."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar


class Strategy(Protocol):
    """A module that knows one way to run a call. It also has a `run`, whose form is the operation's own."""

    NAME: str

    def refuses(self, request: Any, /) -> str | None:
        """Why it would change the meaning or disobey the settings, if it would."""

    def cost(self, request: Any, /) -> float:
        """The estimated nanoseconds, if it does not refuse."""

    def describe(self, request: Any, /) -> str: ...


S = TypeVar("S", bound=Strategy)


class Verdicts(NamedTuple, Generic[S]):
    refusals: dict[S, str]
    costs: dict[S, float]

    @property
    def cheapest(self) -> S:
        """Of equals, the first."""
        return min(self.costs, key=self.costs.__getitem__)


def compare(strategies: Sequence[S], request: Any) -> Verdicts[S]:
    refusals = {strategy: why for strategy in strategies if (why := strategy.refuses(request))}
    return Verdicts(refusals, {strategy: strategy.cost(request) for strategy in strategies if strategy not in refusals})
