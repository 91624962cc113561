"""Read a term from text. Only arithmetic and a list of functions are accepted, and nothing is run."""

import ast
import math

from ..errors import ModelError
from .expressions import (
    FUNCTIONS,
    ONE,
    Call,
    Expression,
    Number,
    Operation,
    Power,
    Product,
    Sum,
    Symbol,
    add,
    factors_of,
    multiply,
    normal_form,
    symbols_in,
)

MAX_LENGTH = 1000
MAX_EXPONENT = 50
_OTHER_SPELLINGS = {"arcsin": "asin", "arccos": "acos", "arctan": "atan", "ln": "log", "Abs": "abs"}
_EXTREMES = {"min": "min", "max": "max", "minimum": "min", "maximum": "max", "Min": "min", "Max": "max"}
_GRAMMAR = (
    f"Use names, numbers, + - * / **, these functions of one argument: {', '.join(FUNCTIONS)}; min and max of "
    "several; and u(t - d) for a delayed input."
)


def parse(text: str) -> Expression:
    """The tree of a Python expression such as "x*sin(2*t)". A caret is read as a power."""
    if not isinstance(text, str):
        raise ModelError(f'A term is written as text, such as "x*y" or "1", not as {text!r}.')
    if len(text) > MAX_LENGTH:
        raise ModelError(f"An expression has {len(text)} characters, and the limit is {MAX_LENGTH}. Split it.")
    try:
        if "#" in text:  # Python would drop the rest as a comment
            raise SyntaxError("it holds a #")
        term = _convert(ast.parse(text.strip().replace("^", "**"), mode="eval").body)
        if not math.isfinite(normal_form(term)[0]):
            raise OverflowError
    except (SyntaxError, ValueError, RecursionError) as error:
        raise ModelError(f"Cannot read {text!r}: {error.args[0]}. {_GRAMMAR}") from None
    except ArithmeticError:
        raise ModelError(f"{text!r} divides by zero or holds too large a number. Correct it.") from None
    return term


def _convert(node: ast.expr) -> Expression:
    match node:
        case ast.Constant(int(value) | float(value)) if not isinstance(value, bool):
            if not math.isfinite(value):
                raise OverflowError
            return ONE if value == 1 else Number(int(value) if value == int(value) < 1e9 else float(value))
        case ast.Name(name):
            return Symbol(name)
        case ast.UnaryOp(ast.UAdd() | ast.USub() as sign, operand):
            return add([(_convert(operand), 1 if isinstance(sign, ast.UAdd) else -1)])
        case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
            return add([(_convert(left), 1), (_convert(right), 1 if isinstance(sign, ast.Add) else -1)])
        case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
            return multiply([(_convert(left), 1), (_convert(right), 1 if isinstance(operator, ast.Mult) else -1)])
        case ast.BinOp(left, ast.Pow(), right):
            return _power(_convert(left), _convert(right))
        case ast.Call(ast.Name(name), [argument], []) if _OTHER_SPELLINGS.get(name, name) in FUNCTIONS:
            return Call(_OTHER_SPELLINGS.get(name, name), _convert(argument))
        case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in _EXTREMES:
            return Operation(_EXTREMES[name], tuple(map(_convert, arguments)))
        case ast.Call(ast.Name("integral"), ([_] | [_, _]) as arguments, [] | [ast.keyword("width")] as keywords):
            return Operation("integral", tuple(map(_convert, [*arguments, *(each.value for each in keywords)])))
        case ast.Call(ast.Name(name), [argument], []):
            match _convert(argument):
                case Symbol("t"):
                    return Symbol(name)
                case Sum(((Symbol("t"), 1), *rest)):
                    return Operation("delay", (Symbol(name), add((part, -sign) for part, sign in rest)))
    raise ValueError(f"{ast.unparse(node)!r} is not allowed in a term")


def _power(base: Expression, exponent: Expression) -> Expression:
    match exponent:
        case Number() | Product(()) | Sum(((Number() | Product(()), _),)):
            power = multiply([(base, normal_form(exponent)[0])])
        case _ if not [*symbols_in(base), *symbols_in(exponent)]:
            raise ValueError("write a constant as one number")
        case _:
            return Power(base, exponent)
    unsigned = power.parts[0][0] if isinstance(power, Sum) else power
    if any(abs(size) > MAX_EXPONENT for _, size in factors_of(unsigned)):
        raise ValueError(f"the largest exponent allowed is {MAX_EXPONENT}")
    return power
