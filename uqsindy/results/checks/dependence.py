"""Find the columns of a table that are nearly combinations of one another."""

from collections.abc import Iterator, Sequence

import numpy as np


def dependent_sets(table: np.ndarray, order: Sequence[int], tolerance: float) -> Iterator[tuple[list[int], np.ndarray]]:
    """Minimal sets of columns, with the weights that cancel them.

    Columns are taken in `order`. One is dependent if earlier ones explain all but `tolerance` of its variation.
    """
    table = table[np.isfinite(table).all(axis=1)]
    norms = np.linalg.norm(table, axis=0) + 1e-300
    root = np.asarray(np.linalg.qr(table / norms, mode="r"))
    variation = table.std(axis=0) * np.sqrt(len(table)) / norms
    allowance = tolerance * np.where(variation > 1e-9, variation, 1)

    def explain(column: int, others: list[int]) -> tuple[np.ndarray, float]:
        weights = np.linalg.lstsq(root[:, others], root[:, column])[0]
        return weights, float(np.linalg.norm(root[:, column] - root[:, others] @ weights))

    independent: list[int] = []
    for column in order:
        weights, left = explain(column, independent)
        if left > allowance[column]:
            independent.append(column)
            continue
        needed = list(independent)
        for other in np.array(independent, int)[np.argsort(np.abs(weights))]:
            if explain(column, rest := [each for each in needed if each != other])[1] <= 2 * allowance[column]:
                needed = rest
        if needed:
            members = [*needed, column]
            yield members, np.append(-explain(column, needed)[0], 1) / norms[members]
