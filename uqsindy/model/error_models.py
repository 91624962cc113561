"""The rival accounts of why the readings miss the equations, and their prior probabilities."""

from typing import NamedTuple

from .choices import Choices, suitable_noises
from .families import FAMILIES, Family
from .statement import Statement


class ErrorModel(NamedTuple):
    """A family of measurement noise, whether the states are disturbed, and whether the noise is correlated in time."""

    noise: str
    disturbed: bool = False
    correlated: bool = False

    @classmethod
    def of(cls, choices: Choices) -> "ErrorModel":
        return cls(choices.noise, choices.disturbed and choices.slack is None, choices.correlated)

    @property
    def kind(self) -> tuple[bool, bool]:
        """All but the family."""
        return self.disturbed, self.correlated

    @property
    def name(self) -> str:
        motion = "process noise" if self.disturbed else "exact ODE"
        return f"{motion}, {'correlated ' * self.correlated}{self.noise} noise"


def prior_probabilities(statement: Statement) -> dict[ErrorModel, float]:
    """The error models that a statement leaves open, simplest first.

    The simplest kind is as likely as the others together. One that has both process noise and correlated noise
    must be asked for, since data seldom tell it from its halves.
    """
    least = statement.insists_on_process_noise, statement.noise_correlation == "infer"
    kinds = [least, (statement.allows_process_noise, least[1]), (least[0], statement.noise_correlation != "off")]
    families = suitable_noises(statement) if statement.noise == "auto" else [FAMILIES[statement.noise]]
    by_kind = {kind: [each for each in families if each.may_correlate or not kind[1]] for kind in kinds}
    by_kind = {kind: members for kind, members in by_kind.items() if members}
    odds = {kind: max(len(by_kind) - 1, 1) if kind == least else 1 for kind in by_kind}
    return {
        ErrorModel(family.name, *kind): odds[kind] / sum(odds.values()) * family.prior_odds / _total_odds(members)
        for kind, members in by_kind.items()
        for family in members
    }


def _total_odds(families: list[Family]) -> float:
    return sum(family.prior_odds for family in families)
