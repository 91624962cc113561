"""Search over sets of terms by evidence."""

import numpy as np

from .problem import Problem, Support

_DEPENDENT = 1e-12  # A column with less than this left after projection adds nothing new.
_MOST_TERMS = 24

Best = dict[int, tuple[float, Support]]  # By size, the lowest score so far and its terms.


def best_of_each_size(problem: Problem, beam: int, largest: int | None = None) -> list[Support]:
    """The best set of terms found for each size, from none to `largest` or to where no larger set can win."""
    least = problem.unexplained(tuple(range(problem.terms)))
    best = _grow(problem, beam, largest, float(problem.misfit(least)))
    leader = min(best.values())[1]
    if len(leader) > 2:  # Growing can take in a stand-in for terms that arrive later.
        _shrink(problem, best[min(max(best), len(leader) + 3)][1], best, largest)
        leader = min(best.values())[1]
    # Terms that help only together are out of reach of a growing search. The full model shows that some are left.
    by_chance = (1.5 * (problem.terms - len(leader)) + 8) / problem.rows
    if problem.unexplained(leader) - least > min(by_chance, 0.5) * (least + problem.floor):
        _shrink(problem, _independent_terms(problem), best, largest)
    return [best[size][1] for size in sorted(best)]


def _grow(problem: Problem, beam: int, largest: int | None, bound: float) -> Best:
    """Beam search that keeps, for each set, the Gram matrix of what its columns leave unexplained."""
    count = problem.terms
    cheapest = problem.costs.min(initial=np.inf)
    grams, paid = problem.gram[None], np.zeros(1)
    supports: list[Support] = [()]
    lowest = float(problem.misfit(problem.gram[-1, -1]))
    best: Best = {0: (lowest, ())}
    for size in range(1, (min(problem.largest, _MOST_TERMS) if largest is None else int(largest)) + 1):
        hopeless = bound + (size - 1) * cheapest > lowest or size > min(best, key=best.__getitem__) + 5
        if hopeless and largest is None:
            break
        left = grams.diagonal(axis1=1, axis2=2)
        fresh = left[:, :-1] > _DEPENDENT
        gains = grams[:, -1, :-1] ** 2 / np.where(fresh, left[:, :-1], np.inf)
        costs = np.where(fresh, paid[:, None] + problem.costs, np.inf)
        unexplained = np.maximum(left[:, -1:] - gains, 0)
        scores = (problem.misfit(unexplained) + costs).ravel()
        picks: dict[Support, int] = {}
        for pick in scores.round(6).argsort(kind="stable")[: min(beam * size, int(fresh.sum()))].tolist():
            picks.setdefault(tuple(sorted((*supports[pick // count], pick % count))), pick)
            if len(picks) == beam:
                break
        if not picks:
            break
        supports, flat = list(picks), np.array(list(picks.values()))
        best[size] = (float(scores[flat[0]]), supports[0])
        problem.known[supports[0]] = float(unexplained.flat[flat[0]])
        lowest = min(lowest, best[size][0])
        parent, term = np.divmod(flat, count)
        pivots = grams[parent, term] / np.sqrt(left[parent, term])[:, None]
        grams, paid = grams[parent] - pivots[:, :, None] * pivots[:, None], costs[parent, term]
    return best


def _independent_terms(problem: Problem) -> Support:
    """As many terms as the rows can tell apart, the cheapest first."""
    gram = problem.gram.copy()
    kept: list[int] = []
    for term in problem.costs.argsort(kind="stable").tolist():
        if gram[term, term] > 1e3 * _DEPENDENT and len(kept) < problem.largest:
            kept.append(term)
            gram -= np.outer(gram[term], gram[term] / gram[term, term])
    return tuple(sorted(kept))


def _shrink(problem: Problem, start: Support, best: Best, largest: int | None) -> None:
    """Backward elimination from `start`, noting in `best` each set that beats the best of its size."""
    chosen = np.array(start, dtype=int)
    if len(chosen) < 2:
        return
    inverse = np.linalg.inv(problem.gram[chosen[:, None], chosen] + 0.01 * _DEPENDENT * np.eye(len(chosen)))
    overlap, costs, alive = problem.gram[chosen, -1], problem.costs[chosen], np.ones(len(chosen), dtype=bool)
    shares, unexplained, paid = inverse @ overlap, problem.unexplained(start), costs.sum()
    for size in range(len(chosen) - 1, 0, -1):
        losses = shares**2 / np.maximum(inverse.diagonal(), 1.0)
        scores = np.where(alive, problem.misfit(unexplained + losses) - costs, np.inf)
        worst = int(scores.argmin())
        unexplained, paid, alive[worst] = unexplained + losses[worst], paid - costs[worst], False
        pivot = inverse[worst] / inverse[worst, worst]
        shares = shares - pivot * shares[worst]
        inverse = inverse - pivot[:, None] * inverse[worst]
        score = scores[worst] + costs[worst] + paid
        # The updates lose digits on nearly dependent terms, so a promising set is scored afresh.
        to_beat = best[size][0] if size in best else np.inf if largest else min(best.values())[0]
        if size <= (_MOST_TERMS if largest is None else largest) and score < to_beat - 1e-6:
            support = tuple(chosen[alive].tolist())
            entry = (problem.score(support), support)
            best[size] = min(best.get(size, entry), entry)


def pruned(problem: Problem, support: Support) -> Support:
    """A small set of terms without those whose removal raises the evidence. A large set is left as it is."""
    while 0 < len(support) <= _MOST_TERMS // 3:
        smaller = min((support[:i] + support[i + 1 :] for i in range(len(support))), key=problem.score)
        if problem.score(smaller) >= problem.score(support):
            break
        support = smaller
    return support


def swaps(problem: Problem, support: Support) -> np.ndarray:
    """What is left unexplained (chosen term, other term) when the other takes the chosen one's place."""
    chosen, gram = np.array(support, dtype=int), problem.gram
    inverse = np.linalg.pinv(gram[chosen[:, None], chosen], hermitian=True)
    loads = inverse @ gram[chosen]
    residual = gram - gram[:, chosen] @ loads
    # Taking a term out again returns one direction to the residual.
    freed = loads / np.sqrt(inverse.diagonal())[:, None]
    left = residual.diagonal() + freed**2
    overlap = residual[-1, :-1] + freed[:, :-1] * freed[:, -1:]
    swapped = np.maximum(left[:, -1:] - overlap**2 / np.maximum(left[:, :-1], _DEPENDENT), 0)
    swapped[:, chosen] = np.inf
    return swapped


def stand_ins(problem: Problem, support: Support) -> list[tuple[int, int]]:
    """Pairs (chosen term, other term) where the other one explains the data as well in its place."""
    if not support:
        return []
    close = problem.misfit(swaps(problem, support)) < problem.misfit(problem.unexplained(support)) + 3
    return [(support[i], int(j)) for i, j in zip(*np.nonzero(close), strict=True)]
