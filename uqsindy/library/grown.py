"""The default library with the offers that it has taken in."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from .basis import Basis
from .expressions import Expression, name_of, normal_form, rename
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

    def marked(self, basis: Basis) -> Basis:
        """This library's basis, with the prior probabilities of the added terms, however it spells them."""
        chances = {normal_form(term)[1]: each.probability for term, each in zip(self.added, self._offers, strict=True)}
        keys = {name_of(term): normal_form(term)[1] for term in basis.drift_basis.terms}
        return replace(basis, grown={name: chances[key] for name, key in keys.items() if key in chances})
