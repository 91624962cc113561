"""The default library with the offers that it has taken in."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from .expressions import Expression, rename
from .libraries import Library, Polynomial, Scope
from .offers import Offer


class Grown(Library):
    """`Polynomial(2)` and some offers, whose unknowns get names that are not `taken`.

    Attributes:
        added: Each offer's term.
        unknowns: The names of each offer's unknowns.
    """

    def __init__(self, offers: Sequence[Offer], taken: Iterable[str]) -> None:
        self._offers, used = offers, set(taken)
        self.added: list[Expression] = []
        self.unknowns: list[list[str]] = []
        for offer in offers:
            plain = [unknown.name for unknown in offer.shape.unknowns]
            suffixes = itertools.chain([""], map(str, itertools.count(2)))
            names = next(names for s in suffixes if used.isdisjoint(names := [name + s for name in plain]))
            used.update(names)
            self.added.append(rename(offer.term, {f"?{old}": new for old, new in zip(plain, names, strict=True)}))
            self.unknowns.append(names)

    def terms(self, scope: Scope) -> list[Expression]:
        return Polynomial(2).terms(scope) + self.added

    def inner_parameters(self) -> dict[str, dict[str, Any]]:
        pairs = zip(self.unknowns, self._offers, strict=True)
        return {n: each.prior for names, offer in pairs for n, each in zip(names, offer.shape.unknowns, strict=True)}

    def grown_terms(self) -> dict[Expression, float]:
        return {term: offer.probability for term, offer in zip(self.added, self._offers, strict=True)}
