"""Writes a `Number` shape as grammar, from ranges of digits that dates and addresses use too.

A written number is in range both as an exact decimal and once it has been rounded to a float.
"""

import json
import sys
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from math import ceil, floor, inf, isfinite, lcm, nextafter
from typing import Any

from llamarail._grammar import charset, nodes
from llamarail._grammar.determinize import determinize
from llamarail._grammar.dfa import Dfa
from llamarail._grammar.limits import MAX_STATES, LimitError, spend
from llamarail._grammar.machines import explore
from llamarail._grammar.nodes import (
    EMPTY,
    NOTHING,
    Expr,
    alt,
    chars,
    optional,
    repeat,
    rule,
    seq,
    text,
)
from llamarail._schema.scalars import meet_numbers, step_of
from llamarail._schema.shapes import ANY_INTEGER, ANY_NUMBER, Bound, Number, Rational, exact

# Enough for every 64-bit integer, and for the `repr` of every float.
MAX_DIGITS = 20
_MAX_BOUND_DIGITS = 100
# Up to this many digits, a float holds a decimal exactly enough to tell whether it is a multiple.
_SAFE_DIGITS = 15
_MANTISSA_PLACES = 16
_MAX_LISTED = 200
_FLOAT_MAX = exact(sys.float_info.max)
_FLOAT_MIN = exact(5e-324)
_DIGIT, _NONZERO = chars(charset.span("0", "9")), chars(charset.span("1", "9"))
_MINUS, _POINT, _E = text("-"), text("."), chars(charset.of("eE"))
_TO_ZEROS, _TO_NINES = (str.maketrans("0123456789", digit * 10) for digit in "09")
_MANTISSA = seq(_NONZERO, optional(seq(_POINT, repeat(_DIGIT, 1, _MANTISSA_PLACES))))
_SYMBOLS = "0123456789.-"

_InclusiveBound = Rational | None


class StepError(LimitError):
    """A `multipleOf` has too many remainders to track."""


def write_number(shape: Number) -> Expr:
    if shape.values is not None:
        return nodes.words(
            spelling for value in shape.values for spelling in _spellings(value, shape)
        )
    if shape in (ANY_NUMBER, ANY_INTEGER):
        return _any_integer() if shape.integer else _any_number()
    step = step_of(shape)
    places = max(
        (_places(divisor) for divisor in (step, *shape.not_multiple_of) if divisor), default=0
    )
    low, high = (
        _inclusive_bound(shape.low, 1, shape.integer),
        _inclusive_bound(shape.high, -1, shape.integer),
    )
    if shape.integer and step and step > 1 and not shape.not_multiple_of:
        if low is not None and high is not None and high - low < _MAX_LISTED * step:
            multipliers = range(ceil(Fraction(low) / step), floor(Fraction(high) / step) + 1)
            return nodes.words(str(multiplier * step) for multiplier in multipliers)
        if step % 10 == 0:
            return _round_multiples(low, high, int(step))
    if shape.not_multiple_of or (step and step * 10**places != 1):
        return _multiples(shape, low, high, places)
    if step:
        digits = MAX_DIGITS if shape.integer else _SAFE_DIGITS - places
        number = signed(low, high, lambda a, b: _without_exponent(a, b, places, digits))
        return number if shape.integer or places else seq(number, optional(text(".0")))
    return signed(
        low,
        high,
        lambda a, b: alt(_without_exponent(a, b, MAX_DIGITS, MAX_DIGITS), _with_exponent(a, b)),
    )


def _spellings(value: int | float, shape: Number) -> Iterator[str]:
    if not shape.integer:
        yield json.dumps(value)
    if shape.integer or exact(value) == int(value):
        yield str(int(value))


@cache
def _any_integer() -> Expr:
    return rule("integer", seq(optional(_MINUS), integers(0, 10**MAX_DIGITS - 1)), "number")


@cache
def _any_number() -> Expr:
    fraction = seq(_POINT, repeat(_DIGIT, 1, MAX_DIGITS))
    exponent = seq(_E, optional(chars(charset.of("+-"))), repeat(_DIGIT, 1, 2))
    ordinary = seq(integers(0, 10**MAX_DIGITS - 1), optional(fraction), optional(exponent))
    tiny = seq(_MANTISSA, _E, _MINUS, integers(100, 999))
    extreme = alt(tiny, _scientific(10**100, _FLOAT_MAX))
    magnitude = alt(rule("ordinary", ordinary), rule("extreme", extreme))
    return rule("number", seq(optional(_MINUS), magnitude), "number")


def _inclusive_bound(bound: Bound | None, inward: int, is_integer: bool) -> _InclusiveBound:
    """The closest value to a bound that may be written. `inward` is the way into the range."""
    if bound is None:
        return None
    value = bound.value
    if is_integer:
        value = _tightened_for_float(value, inward)
        return inward * (floor(inward * value) + 1 if bound.exclusive else ceil(inward * value))
    if not -_FLOAT_MAX < value < _FLOAT_MAX:
        return value + inward * bound.exclusive
    rounded = float(value)
    if (
        bound.exclusive
        or inward * exact(rounded) < inward * value
        or (isinstance(value, int) and inward * rounded < inward * value)
    ):
        rounded = nextafter(rounded, inward * inf)
    return exact(rounded) if isfinite(rounded) else value + inward


def _tightened_for_float(bound: Rational, inward: int) -> Rational:
    """The tighter of a float bound's shortest decimal spelling and its binary value.

    Past 2**53 they are different integers, and a validator may compare with either.
    """
    if isinstance(bound, int) or not 2**53 <= max(bound, -bound) <= _FLOAT_MAX:
        return bound
    if exact(float(bound)) != bound:
        return bound
    binary = int(float(bound))
    return binary if (binary > bound) == (inward > 0) else bound


def signed(
    low: _InclusiveBound, high: _InclusiveBound, magnitudes: Callable[[Any, Any], Expr]
) -> Expr:
    """The numbers in a range, given a function that writes a range of absolute values."""
    if low is not None and high is not None and low > high:
        return NOTHING
    options = []
    if high is None or high >= 0:
        options.append(magnitudes(max(low or 0, 0), high))
    if low is None or low < 0:
        options.append(seq(_MINUS, magnitudes(max(-(high or 0), 0), None if low is None else -low)))
    return alt(*options)


def _without_exponent(
    low: Rational, high: _InclusiveBound, places: int, digits: int | None
) -> Expr:
    """Decimals with up to `places` digits after the point.

    If `high` is None or too long to write, `digits` caps those before the point. The cap is raised
    where `low` needs more.
    """
    unit = 10**places
    low, high = _tightened_for_float(low, 1), high and _tightened_for_float(high, -1)
    if low >= 10**_MAX_BOUND_DIGITS and places:
        return NOTHING
    if low >= 10**_MAX_BOUND_DIGITS or places > _MAX_BOUND_DIGITS:
        raise LimitError.past(_MAX_BOUND_DIGITS, "digits in a number's bound")
    if high is not None and high < 10**_MAX_BOUND_DIGITS:
        return decimals(ceil(low * unit), floor(high * unit), places)
    if digits is None:
        return decimals(ceil(low * unit), None, places)
    return decimals(
        ceil(low * unit), 10 ** max(digits, len(str(floor(low))) + 1) * unit - 1, places
    )


def _with_exponent(low: Rational, high: _InclusiveBound) -> Expr:
    """The magnitudes for which Python's `repr` writes an exponent."""
    high = _FLOAT_MAX if high is None else min(high, _FLOAT_MAX)
    tiny = _scientific(max(low, _FLOAT_MIN), min(high, Fraction(1, 10**4)))
    return alt(tiny, _scientific(max(low, 10**16), high))


def _scientific(low: Rational, high: Rational) -> Expr:
    if low > high:
        return NOTHING
    if low in (_FLOAT_MIN, 10**16) and high in (Fraction(1, 10**4), _FLOAT_MAX):
        return _whole_scientific_range(low, high)
    return _mantissas_and_exponents(low, high)


@cache
def _whole_scientific_range(low: Rational, high: Rational) -> Expr:
    return rule("tiny" if low < 1 else "huge", _mantissas_and_exponents(low, high))


def _mantissas_and_exponents(low: Rational, high: Rational) -> Expr:
    unit = 10**_MANTISSA_PLACES
    first, last = _exponent_of(low), _exponent_of(high)
    least, most = (
        ceil(low * unit / Fraction(10) ** first),
        floor(high * unit / Fraction(10) ** last),
    )
    if first == last:
        return seq(decimals(least, most, _MANTISSA_PLACES), _exponents(first, last))
    final = (
        _mantissas_to_float_max() if high == _FLOAT_MAX else decimals(unit, most, _MANTISSA_PLACES)
    )
    options = [seq(final, _exponents(last, last))]
    if least > unit:
        initial = decimals(least, 10 * unit - 1, _MANTISSA_PLACES)
        options.append(seq(initial, _exponents(first, first)))
        first += 1
    return alt(seq(_MANTISSA, _exponents(first, last - 1)), *options)


def _mantissas_to_float_max() -> Expr:
    """From 1 to 1.797..., with one shared tail to keep small what most grammars hold."""
    tail, rest = repeat(_DIGIT, 0, _MANTISSA_PLACES), EMPTY
    for digit in reversed(repr(sys.float_info.max)[2 : 2 + _MANTISSA_PLACES]):
        lower = chars(charset.span("0", chr(ord(digit) - 1)))
        rest = alt(seq(lower, tail), seq(text(digit), optional(rest)))
    return seq(text("1"), optional(seq(_POINT, rest)))


def _exponent_of(value: Rational) -> int:
    guess = len(str(value.numerator)) - len(str(value.denominator))
    return guess if value >= Fraction(10) ** guess else guess - 1


def _exponents(low: int, high: int) -> Expr:
    """The exponents in a range that lies on one side of zero."""
    if high < 0:
        return seq(
            _E, _MINUS, alt(integers(-high, -low), seq(text("0"), integers(-high, min(-low, 9))))
        )
    return seq(_E, optional(text("+")), integers(low, high))


def _places(divisor: Rational) -> int:
    for places in range(_MAX_BOUND_DIGITS):
        if 10**places % divisor.denominator == 0:
            return places
    raise LimitError.past(_MAX_BOUND_DIGITS, "decimal places in multipleOf")


def _round_multiples(low: _InclusiveBound, high: _InclusiveBound, step: int) -> Expr:
    """Multiples of a round step: zero, or a multiple of its leading digits and then its zeros."""
    leading = str(step).rstrip("0")
    scale, zeros = step // int(leading), text(str(step).removeprefix(leading))
    lowest, highest = (None if end is None else Bound(Fraction(end, scale)) for end in (low, high))
    scaled = Number(True, lowest, highest, int(leading))
    sides = (meet_numbers(scaled, side) for side in (Number(low=Bound(1)), Number(high=Bound(-1))))
    has_zero = (low or 0) <= 0 <= (high or 0)
    nonzero = alt(*(write_number(side) for side in sides if side))
    return alt(seq(nonzero, zeros), text("0") if has_zero else NOTHING)


def _multiples(shape: Number, low: _InclusiveBound, high: _InclusiveBound, places: int) -> Expr:
    """The product of the range's DFA with one that tracks the remainder of the digits so far.

    Decimals are scaled to integers: for a step of 0.25, "1.5" is 150, and 150 % 25 is 0.
    """
    unit = 10**places
    step = int((step_of(shape) or 0) * unit)
    avoided = [int(divisor * unit) for divisor in shape.not_multiple_of]
    modulus = lcm(step or 1, *avoided)
    largest = inf if low is None or high is None else max(-low, high) * unit
    if min(modulus, largest) > MAX_STATES:
        raise StepError.past(MAX_STATES, "remainders")
    written_places = (
        0 if shape.integer else max(places, 1) if step else max(places + 1, _SAFE_DIGITS)
    )
    bounds = determinize(
        signed(low, high, lambda a, b: _without_exponent(a, b, written_places, None))
    )
    symbols = [
        next(i for i, c in enumerate(bounds.classes) if charset.contains(c, ord(s)))
        for s in _SYMBOLS
    ]

    # The range's state, the remainder, and how many decimal places have been read. A remainder of
    # None means a digit past `places` that is not zero, which makes the number no multiple at all.
    Position = tuple[int, int | None, int | None]

    def moves(position: Position) -> Iterator[tuple[int, Position]]:
        state, remainder, read = position
        spend(5)
        for index, symbol in enumerate(_SYMBOLS):
            if (target := bounds.rows[state].get(symbols[index])) is None:
                continue
            if not symbol.isdigit():
                yield index, (target, remainder, 0 if symbol == "." else read)
            elif remainder is None or read == places:
                yield index, (target, None if index else remainder, read)
            else:
                read_after = None if read is None else read + 1
                yield index, (target, (remainder * 10 + index) % modulus, read_after)

    def is_final(state: int, remainder: int | None, read: int | None) -> bool:
        if state not in bounds.finals or remainder is None:
            return state in bounds.finals and not step
        value = remainder * 10 ** (places - (read or 0))
        return value % (step or 1) == 0 and all(value % divisor for divisor in avoided)

    start: Position = (0, 0, None)
    positions, edges = explore(start, moves)
    finals = [number for number, position in enumerate(positions) if is_final(*position)]
    classes = [*map(charset.of, _SYMBOLS), charset.complement(charset.of(_SYMBOLS))]
    longest = _SAFE_DIGITS + 1
    if shape.integer:
        longest = max(MAX_DIGITS, len(str(max(low or 0, -(high or 0), 0))) + 3)
    return Dfa.minimal(classes, edges, finals).to_expr(0, longest)


def integers(low: int, high: int | None) -> Expr:
    """The decimal spellings of a range, without a sign."""
    if high is not None and low > high:
        return NOTHING
    first, last = str(low), str(high)
    if high is not None and len(first) == len(last):
        return between(first, last)
    # For 37 to 4200 this gives 37-99, 1000-4200, and any three digits. An end such as 10 or 9999
    # joins that last part. `shortest` and `longest` count its digits after the first.
    shortest, longest = len(first), None if high is None else len(last) - 2
    options = []
    if first.rstrip("0") == "1":
        shortest -= 1
    else:
        options.append(between(first, "9" * len(first)))
    if longest is not None and last.strip("9"):
        options.append(between("1".ljust(len(last), "0"), last))
    elif longest is not None:
        longest += 1
    return alt(*options, seq(_NONZERO, repeat(_DIGIT, shortest, longest)))


def decimals(low: int, high: int | None, places: int) -> Expr:
    """The numbers from `low` to `high`, both in units of the last of `places` decimal places."""
    if places == 0 or (high is not None and low > high):
        return integers(low, high)
    unit = 10**places

    def fraction(least: int, most: int) -> Expr:
        written = seq(_POINT, between(f"{least:0{places}}", f"{most:0{places}}", 1))
        return written if least else alt(EMPTY, written)

    first, first_fraction = divmod(low, unit)
    last, last_fraction = (None, unit - 1) if high is None else divmod(high, unit)
    if first == last:
        return seq(text(str(first)), fraction(first_fraction, last_fraction))
    options = []
    if first_fraction:
        options.append(seq(text(str(first)), fraction(first_fraction, unit - 1)))
        first += 1
    if last is not None and last_fraction < unit - 1:
        options.append(seq(text(str(last)), fraction(0, last_fraction)))
        last -= 1
    return alt(seq(integers(first, last), fraction(0, unit - 1)), *options)


def between(low: str, high: str, required: int | None = None) -> Expr:
    """The texts that sort from `low` to `high`, which have digits in the same places, as dates do.

    Digits past the first `required` characters may be left off, as zeros.
    """
    size = len(low)
    required = size if required is None else required
    if low and not low[0].isdigit():
        return seq(text(low[0]), between(low[1:], high[1:], required - 1))
    if not low.strip("0"):
        if not high.strip("9"):
            return repeat(_DIGIT, max(required, 0), size)
        if not high.strip("0"):
            return repeat(text("0"), max(required, 0), size)
    options = [EMPTY] if required <= 0 and not low.strip("0") else []
    first, last = int(low[0]), int(high[0])
    zeros, nines = low[1:].translate(_TO_ZEROS), low[1:].translate(_TO_NINES)

    def then(digit: Expr, least: str, most: str) -> Expr:
        return seq(digit, between(least, most, required - 1))

    if first == last:
        return alt(*options, then(text(low[0]), low[1:], high[1:]))
    if low[1:] != zeros:
        options.append(then(text(low[0]), low[1:], nines))
        first += 1
    if high[1:] != nines:
        options.append(then(text(high[0]), zeros, high[1:]))
        last -= 1
    if first <= last:
        options.append(then(chars(charset.span(str(first), str(last))), zeros, nines))
    return alt(*options)
