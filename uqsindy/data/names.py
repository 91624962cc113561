"""Turn headers as people write them into names that can stand in a term."""

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from numbers import Number
from typing import Any

from ..errors import DataError

_UNITS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")


def identifier(label: str, *, keep_units: bool = False) -> str:
    """The Python name for a header: "Height (m)" gives Height, and "in bed" gives in_bed."""
    text = unicodedata.normalize("NFKC", str(label)).strip()  # as Python does to names in code
    if not text.isidentifier():
        name = _join_words(text) if keep_units else _join_words(_UNITS.sub(" ", text)) or _join_words(text)
        text = name if name.isidentifier() else unicodedata.normalize("NFKC", f"x{name}")
    return f"{text}_" if keyword.iskeyword(text) else text


def _join_words(text: str) -> str:
    return "_".join("".join(c if f"_{c}".isidentifier() else " " for c in text).split())


def identifiers(labels: Sequence[str]) -> tuple[str, ...]:
    """A distinct name for each header. Brackets are kept only where they tell two headers apart."""
    counts = Counter(map(identifier, labels))
    names = tuple(identifier(label, keep_units=counts[identifier(label)] > 1) for label in labels)
    for name, count in Counter(names).items():
        if count > 1:
            clashing = [label for label, other in zip(labels, names, strict=True) if other == name]
            raise DataError(f"{listed(clashing)} would all be called {name!r} in the equations. Rename them.")
    return names


def default_names(count: int) -> tuple[str, ...]:
    """x, y, z for up to three states, and x0, x1, ... beyond."""
    return tuple("xyz"[:count]) if count <= 3 else tuple(f"x{i}" for i in range(count))


def position(name: str, names: Sequence[str], what: str, error: type[Exception] = DataError) -> int:
    """Where a name, or the header that it came from, stands among `names`."""
    for spelling in (name, identifier(name, keep_units=True), identifier(name)):
        if spelling in names:
            return list(names).index(spelling)
    raise error(f"There is no {what} {name!r}. The valid names are: {listed(names)}.")


def matching_headers(wanted: str, headers: Sequence[str]) -> list[int]:
    """The positions of the headers that equal `wanted`, or else that differ in spacing, case or units."""
    spellings: list[Callable[[str], str]] = [
        str,
        lambda text: " ".join(unicodedata.normalize("NFKC", text).split()),
        lambda text: " ".join(unicodedata.normalize("NFKC", text).casefold().split()),
    ]
    for spelling in spellings:
        if found := [i for i, header in enumerate(headers) if spelling(header) == spelling(wanted)]:
            return found
    # Units may be left off, but "Time (s)" must not match "Time (h)".
    return [i for i, header in enumerate(headers) if header and identifier(header) == wanted]


def as_list(value: Any) -> list[Any]:
    """A list, from one name or number or from several."""
    return [value] if isinstance(value, str | Number) else list(value)


def listed(names: Iterable[object], most: int = 40) -> str:
    """Quoted names for a message."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return (", ".join(quoted[:most]) or "none") + rest
