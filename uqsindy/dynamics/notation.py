"""Equations as text and as LaTeX."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..library.expressions import Sum
from ..library.parsing import parse


def number(value: float, digits: int = 4) -> str:
    """A number in significant figures, so that 3e-7 never shows as 0.000."""
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.{digits}g}")


def sum_as_text(terms: Iterable[tuple[float, str]], digits: int) -> str:
    """A right-hand side such as "0.5*x - 2*x*y" from (coefficient, name) pairs. It is valid Python."""
    parts = []
    for value, name in terms:
        size, term = number(abs(value), digits), f"({name})" if isinstance(parse(name), Sum) else name
        parts.append((value, size if name == "1" else term if abs(value) == 1 else f"{size}*{term}"))
    return _join(parts)


def at_step(name: str, lag: int) -> str:
    """A map's variable in LaTeX."""
    return f"{symbol_as_latex(name)}[k{f'-{lag}' * bool(lag)}]"


def sum_as_latex(terms: Iterable[tuple[float, Any]], digits: int, spelled: Mapping[str, str] | None = None) -> str:
    """A right-hand side from (coefficient, SymPy expression) pairs. Some names may be `spelled` already."""
    parts = []
    for coefficient, whole in terms:
        factor, term = whole.as_coeff_Mul()  # The values of inner parameters join the coefficient.
        value = coefficient * float(factor)
        size = re.sub(r"e(.*)", r" \\times 10^{\1}", number(abs(value), digits))
        text = as_latex(term, digits, spelled)
        if term.is_Add or term.could_extract_minus_sign() or text[0].isdigit():
            text = rf"\left({text}\right)"
        parts.append((value, size if term == 1 else text if abs(value) == 1 else rf"{size} \, {text}"))
    return _join(parts)


def as_latex(expression: Any, digits: int, spelled: Mapping[str, str] | None = None) -> str:
    """A SymPy expression with its numbers rounded."""
    import sympy

    rounded = expression.xreplace({each: sympy.Float(each, digits) for each in expression.atoms(sympy.Float)})
    return sympy.latex(
        rounded,
        symbol_names={s: (spelled or {}).get(s.name) or symbol_as_latex(s.name) for s in expression.free_symbols},
    )


def symbol_as_latex(name: str) -> str:
    """Letters, Greek names and short subscripts are set as mathematics, and words as upright text."""
    from sympy import Symbol
    from sympy.printing.latex import greek_letters_set, latex

    match = re.fullmatch(r"([A-Za-z]+)_?(\d+|(?<=_)[A-Za-z\d]{1,4})?", name)
    if match and (len(match[1]) == 1 or match[1] in greek_letters_set):
        return latex(Symbol(match[1])) + (f"_{{{match[2]}}}" if match[2] else "")
    return r"\mathrm{" + name.replace("_", r"\_") + "}"


def _join(parts: list[tuple[float, str]]) -> str:
    if not parts:
        return "0"
    text = "".join(f" {'-' if value < 0 else '+'} {part}" for value, part in parts)
    return f"-{text[3:]}" if parts[0][0] < 0 else text[3:]
