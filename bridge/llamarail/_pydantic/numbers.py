"""Integers, floats, decimals, fractions and complex numbers."""

from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import partial
from math import ceil, floor, inf
from typing import Any

from llamarail._grammar.determinize import determinize
from llamarail._grammar.nodes import Expr, alt
from llamarail._grammar.rewrite import without_rules
from llamarail._pydantic.sites import Core, Limits, Site
from llamarail._pydantic.strings import language
from llamarail._schema.algebra import subtract
from llamarail._schema.languages import Language
from llamarail._schema.numbers import MAX_DIGITS, decimals, signed, write_number
from llamarail._schema.scalars import meet_all, meet_numbers
from llamarail._schema.shapes import (
    ANY_INTEGER,
    ANY_NUMBER,
    Bound,
    Form,
    Number,
    Rational,
    Schema,
    String,
    exact,
)
from llamarail._schema.values import read_constants

# Pydantic reads a JSON number through a float, which keeps this many digits.
_FLOAT_DIGITS = 15
# With more places than this, a float has too few digits left for an ordinary amount.
_FLOAT_PLACES = 6
# Pydantic lets a float miss a multiple by 1e-9, which rounding can exceed past this size.
_MAX_INEXACT_MULTIPLE = 4_000_000
# Dividing by a step fails if the quotient has more digits than `decimal` keeps by default.
_QUOTIENT_DIGITS = 28
# Past this, a float holds only some of the integers.
MAX_EXACT_INTEGER = 2**53
# Pydantic's core tests a multiple by dividing and rounding. From this step up, every multiple that
# is written passes that test.
_WIDE_STEP = 32

_WHOLE = f"(?:0|[1-9][0-9]{{0,{MAX_DIGITS - 1}}})"
_REAL = rf"{_WHOLE}(?:\.[0-9]{{1,{MAX_DIGITS}}})?(?:e[+-]?[0-9]{{1,2}})?"


def integer(schema: Core, site: Site) -> Schema:
    if any(isinstance(step, float) for step in site.limits.all("multiple_of")):
        site.relax("multiple_of", "dividing by a float rounds", "Use an int")
    return _number_or_key(_shape(site.limits.plus(schema), site, ANY_INTEGER), site)


def real(schema: Core, site: Site) -> Schema:
    shape = _shape(site.limits.plus(schema), site)
    if any(map(_is_inexact, site.limits.all("multiple_of"))):
        reason = "after a validator or on a union, Pydantic allows a float no rounding error"
        site.relax("multiple_of", reason, "Use a Decimal")
    elif (size := _largest_multiple(schema.get("multiple_of"), site.limits)) is not None:
        safe = meet_numbers(shape, _within(size))
        if safe is None:
            site.relax("multiple_of", "floats this large are not exact multiples", "Use a Decimal")
        shape = safe or shape
    return _number_or_key(shape, site)


def _largest_multiple(own_step: Any, outer: Limits) -> int | None:
    """The size below which a multiple still validates after rounding to a float, or None for any.

    A bound multiplies the DFA's states, so none is set where it is plainly not needed: a multiple
    is written with 16 digits at most, and a float holds every even number that short.
    """
    if own_step and _is_inexact(own_step):
        return _MAX_INEXACT_MULTIPLE
    sizes = []
    for step in filter(None, [own_step, *outer.all("multiple_of")]):
        numerator = abs(exact(step).numerator)
        twos = numerator & -numerator  # The largest power of two that divides it.
        is_safe = abs(step) >= _WIDE_STEP and (twos > 1 or not outer.all("multiple_of"))
        if numerator != twos and not is_safe:
            sizes.append(twos * MAX_EXACT_INTEGER)
    return min(sizes, default=None)


def decimal(schema: Core, site: Site) -> Schema:
    """A string, which keeps every digit, or a number where a float can hold the digits."""
    limits = _as_python_compares(site.limits).plus(schema)
    shape = _shape(limits, site)
    layouts = list(_layouts(limits.least("max_digits"), limits.least("decimal_places")))
    if not layouts and not shape.multiple_of:
        string = _as_string("decimal", write_number(shape))
        return site.schema(string) if site.is_key else site.schema(shape, string)

    spellings, numbers = [], []
    for whole, places in layouts or [(None, _places_of(shape.multiple_of or 1))]:
        size = 10 ** _default(whole, MAX_DIGITS)
        if shape.multiple_of:
            places = min(places, _places_of(shape.multiple_of))
            finest = min(exact(abs(step)) for step in limits.all("multiple_of") if step)
            size = min(size, ceil(finest * 10**_QUOTIENT_DIGITS))
        if part := meet_all(shape, Number(multiple_of=Fraction(1, 10**places)), _within(size)):
            spellings.append(
                write_number(part) if shape.multiple_of else _decimals_in(part, places)
            )
            room = _default(whole, _FLOAT_DIGITS - min(places, _FLOAT_PLACES))
            fits = room + places <= _FLOAT_DIGITS and not site.is_key
            numbers.append(meet_numbers(part, _within(10**room)) if fits else None)
    written = alt(*spellings)
    if len(spellings) > 1:
        written = determinize(written).to_expr()
    form: Form = (
        *(part for part in numbers if part and all(numbers)),
        _as_string("decimal", written),
    )
    if layouts and all(whole == 0 for whole, _ in layouts):
        # Pydantic counts a bare zero as a whole digit, though not the zero of "0.0".
        form = subtract(form, read_constants([0, "0", "-0"]))
    return site.schema(*form)


def fraction(schema: Core, site: Site) -> Schema:
    """A ratio's range is not a regular language, so a limited fraction is written as a decimal."""
    shape = _shape(_as_python_compares(site.limits.plus(schema)), site)
    if shape.multiple_of:
        shape = shape._replace(multiple_of=_decimal_multiple(shape.multiple_of))
    if shape != ANY_NUMBER:
        return site.schema(_as_string("fraction", write_number(shape)))
    return site.string(language("fraction", rf"-?{_WHOLE}(?:/[1-9][0-9]{{0,19}}|\.[0-9]{{1,20}})?"))


def complex_number(schema: Core, site: Site) -> Schema:
    return site.string(language("complex", f"-?{_REAL}(?:j|[+-]{_REAL}j)?"))


def _shape(limits: Limits, site: Site, shape: Number = ANY_NUMBER) -> Number:
    parts = [Number(multiple_of=exact(abs(step))) for step in limits.all("multiple_of") if step]
    for value, inward, exclusive in limits.bounds():
        # A bound of another type is meant for what a custom validator returns.
        if isinstance(value, int | float | Decimal | Fraction) and value != -inward * inf:
            if value != value or value == inward * inf:
                raise site.unwritable(f"no finite number is within the bound {value}", "Remove it")
            bound = Bound(exact(value), exclusive)
            parts.append(Number(low=bound) if inward > 0 else Number(high=bound))
    if (met := meet_all(shape, *parts)) is None:
        raise site.unwritable("no number is within its bounds", "Widen them")
    return met


def _is_inexact(step: Any) -> bool:
    return Fraction(float(step)) != exact(step)


def _as_python_compares(limits: Limits) -> Limits:
    """Python compares a Decimal with the binary value of a float bound: 0.1 is just over 1/10."""
    return Limits(
        tuple(
            (name, Decimal(value) if isinstance(value, float) and name != "multiple_of" else value)
            for name, value in limits.pairs
        )
    )


def _within(size: int) -> Number:
    return Number(low=Bound(-size, True), high=Bound(size, True))


def _default(count: int | None, otherwise: int) -> int:
    return otherwise if count is None else count


def _layouts(digits: int | None, places: int | None) -> Iterator[tuple[int | None, int]]:
    """The ways to share a decimal's digits between the two sides of its point."""
    if digits is None:
        if places is not None:
            yield None, places
    elif places is None:
        yield from ((digits - after, after) for after in range(min(digits, MAX_DIGITS) + 1))
    else:
        yield max(digits - places, 0), min(digits, places)


def _decimal_multiple(step: Rational) -> Fraction:
    """The least multiple of a step that has a decimal spelling."""
    return Fraction(step * (step * 10**MAX_DIGITS).denominator)


def _places_of(step: Rational) -> int:
    return next((n for n in range(MAX_DIGITS) if (step * 10**n).denominator == 1), MAX_DIGITS)


def _decimals_in(shape: Number, places: int) -> Expr:
    """Every decimal in a bounded range. Unlike `write_number`, it need not survive a float."""
    assert shape.low and shape.high
    low, high = shape.low.value * 10**places, shape.high.value * 10**places
    first = floor(low) + 1 if shape.low.exclusive else ceil(low)
    last = ceil(high) - 1 if shape.high.exclusive else floor(high)
    return signed(first, last, partial(decimals, places=places))


def _number_or_key(shape: Number, site: Site) -> Schema:
    return site.schema(_as_string("key", write_number(shape)) if site.is_key else shape)


def _as_string(name: str, spellings: Expr) -> String:
    return String(matching=(Language(name, without_rules(spellings)),))
