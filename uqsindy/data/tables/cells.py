"""Read a column of cells as labels or as numbers."""

import contextlib
import re
import unicodedata

import numpy as np
import pandas as pd

from ...errors import DataError
from ..arrays import first_true, numbers

BLANKS = frozenset({"", "-", "--", "–", "—", ".", "?", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>"})
_BOUND = r"^(?:[<>]=?|[≤≥]) *(?=[-+.,]*\d)"
# Whole digits stand plain, or in threes split by the other mark, a space or an apostrophe.
_NUMBER = {
    mark: rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
    r"|[+-]?(?i:inf|infinity)"
    for mark, other in (".,", ",.")
}


class Numbering(str):
    """The name of an index that only says where in a file each row stood."""


def refuse(wrong: np.ndarray | pd.Series, column: pd.Series, reason: str) -> None:
    """Name the first wrong cell, if there is one. Files number their rows as an editor shows them."""
    if (row := first_true(wrong)) is not None:
        cell = as_labels(column).iloc[row]
        place = f"{column.index.name or 'row'} {column.index[row]}"
        raise DataError(f"Column {column.name!r} {f'holds {cell!r}' if cell else 'is blank'} in {place}, {reason}")


def as_labels(column: pd.Series) -> pd.Series:
    """The cells as labels. Words such as "none" are labels here, not blanks."""
    cells = column.astype(object).where(column.notna(), "")
    return cells.map({cell: label(cell) for cell in cells.unique()})


def label(cell: object) -> str:
    """One cell as a label or header. Spreadsheets store the label 1 as 1.0."""
    return f"{cell:.15g}" if isinstance(cell, float) else unicodedata.normalize("NFC", str(cell)).strip()


def as_text(column: pd.Series) -> pd.Series:
    """The cells as trimmed text, with "" for each of the usual ways to write a blank."""
    text = column.astype(object).where(column.notna(), "").astype(str)
    if not _joined(text).isascii():
        text = text.str.replace("−", "-").str.replace("[\u00a0\u2009\u202f]", " ", regex=True)
    text = text.str.strip()
    return text.mask(text.str.lower().isin(BLANKS), "")


def blank(column: pd.Series) -> np.ndarray:
    """Which cells hold nothing."""
    return (column.isna() if is_typed(column) else as_text(column) == "").to_numpy()


def is_number(cell: object) -> bool:
    """Whether a cell reads as a number, or as a bound on one, under either decimal mark."""
    text = re.sub(_BOUND, "", str(cell).strip().replace("−", "-"))
    return any(re.fullmatch(pattern, text) for pattern in _NUMBER.values())


def is_typed(column: pd.Series) -> bool:
    """Whether pandas already holds the column as numbers, dates or durations."""
    return column.dtype.kind in "biufcmM" or isinstance(column.dtype, pd.PeriodDtype)


def split_bounds(column: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """The column without the signs of cells such as <0.5 and >10, and -1 or +1 where they stood."""
    if is_typed(column) or not re.search("[<>≤≥]", _joined(column)):
        return column, np.zeros(len(column))
    text = as_text(column)
    bound = text.str.contains(_BOUND).to_numpy()
    sides = bound * np.where(text.str.startswith(("<", "≤")), -1, 1)
    return column.astype(object).mask(bound, text.str.replace(_BOUND, "", regex=True).to_numpy()), sides


def decimal_mark(columns: list[pd.Series], usual: str | None) -> str:
    """The mark that the columns' own cells prove, or else `usual`, the one that the kind of file implies.

    Cells such as 1,234 prove nothing. If they are the only ones with a mark, the user must say.
    """
    written = [column for column in columns if not is_typed(column)]
    pointed = (cell for column in written for cell in column.tolist() if isinstance(cell, str) and "." in cell)
    proofs = (is_number(cell) and not re.fullmatch(_NUMBER[","], cell.strip().lstrip("−")) for cell in pointed)
    if not any("," in _joined(column) for column in written) and (usual or any(proofs)):
        return "."  # by far the commonest case, settled without reading every cell
    texts = list(map(_text_cells, written))
    reads = {mark: [text.str.fullmatch(pattern) for text in texts] for mark, pattern in _NUMBER.items()}
    counts = {mark: sum(read.sum() for read in reads[mark]) for mark in reads}
    if counts["."] == counts[","]:
        reason = 'where the mark could be a decimal point or could group thousands. Pass decimal="," or decimal=".".'
        for text, point, comma in zip(texts, *reads.values(), strict=True):
            refuse(point & comma & text.str.contains("[.,]"), text, reason)
    return max(counts, key=counts.__getitem__)


def read_numbers(column: pd.Series, decimal: str) -> np.ndarray:
    """The column as floats, with NaN for blanks."""
    if pd.api.types.is_numeric_dtype(column):
        return numbers(column, f"Column {column.name!r}")
    if decimal == "." and "_" not in _joined(column):  # Python would read 1_000
        with contextlib.suppress(TypeError, ValueError):  # plain numbers, by far the commonest case
            return np.array(column.tolist(), dtype=float)
    text = _text_cells(column)
    unread = text[(text != "") & ~text.str.fullmatch(_NUMBER[decimal])]
    reason = f"but the other numbers have {decimal!r} as their decimal mark. Write them all alike."
    refuse(unread.str.fullmatch("|".join(_NUMBER.values())), unread, reason)
    reason = (
        "which is not a number. Correct it, or leave it empty if it was not measured; a state below a limit is "
        "written as in <0.5. If the column is no measurement, choose the columns with states=, or name it in "
        "run= or long=."
    )
    refuse(unread != "", unread, reason)
    marks = str.maketrans(dict.fromkeys(".,'’ ") | {decimal: "."})
    values = np.array([cell.translate(marks) or "nan" for cell in text.tolist()], dtype=float)
    typed = _typed_numbers(column)
    values[typed] = column[typed]
    return values


def _typed_numbers(column: pd.Series) -> np.ndarray:
    """Cells that a spreadsheet stored as numbers need no reading."""
    return np.array([isinstance(cell, int | float | np.number) for cell in column.tolist()], dtype=bool)


def _joined(column: pd.Series) -> str:
    return "".join(map(str, column.tolist()))


def _text_cells(column: pd.Series) -> pd.Series:
    return as_text(column).mask(_typed_numbers(column), "")
