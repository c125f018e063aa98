"""Intersection, negation and membership for the shapes of numbers and strings."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise
from math import gcd, lcm

from llamarail._errors import ConstraintError
from llamarail._grammar.limits import MAX_COUNT, spend
from llamarail._schema.shapes import Bound, Number, Rational, String, Unenforced, exact


def least(left: int | None, right: int | None) -> int | None:
    """The tighter of two maxima."""
    return right if left is None else left if right is None else min(left, right)


def meet_numbers(a: Number, b: Number) -> Number | None:
    low = max(filter(None, (a.low, b.low)), default=None)
    high = min(
        filter(None, (a.high, b.high)), default=None, key=lambda x: (x.value, not x.exclusive)
    )
    if low and high and (low.value, low.exclusive or high.exclusive) > (high.value, False):
        return None
    avoided = tuple(dict.fromkeys(a.not_multiple_of + b.not_multiple_of))
    multiple_of, is_quote = _common_multiple(a.multiple_of, b.multiple_of), a.is_quote or b.is_quote
    shape = Number(a.integer or b.integer, low, high, multiple_of, avoided, is_quote=is_quote)
    step = step_of(shape)
    if step and any(step % divisor == 0 for divisor in avoided):
        return None
    if a.values is None and b.values is None:
        return shape
    values = a.values if a.values is not None else b.values or ()
    spend(2 * len(values) + len(b.values or ()) // 16)
    shared = set(b.values if b.values is not None else values)
    kept = tuple(
        value for value in values if value in shared and _holds_number(shape, exact(value))
    )
    return Number(shape.integer, values=kept, is_quote=is_quote) if kept else None


def meet_all(shape: Number, *limits: Number) -> Number | None:
    met: Number | None = shape
    for limit in limits:
        met = met and meet_numbers(met, limit)
    return met


def negate_number(shape: Number) -> Iterator[Number]:
    if shape.is_quote:
        raise ConstraintError("x-quote on a number cannot be negated, as under not or oneOf")
    if shape.values is not None:
        points = [Bound(value, True) for value in sorted(set(map(exact, shape.values)))]
        yield from (Number(low=low, high=high) for low, high in pairwise([None, *points, None]))
        return
    if shape.low:
        yield Number(high=Bound(shape.low.value, not shape.low.exclusive))
    if shape.high:
        yield Number(low=Bound(shape.high.value, not shape.high.exclusive))
    if step := step_of(shape):
        yield Number(not_multiple_of=(step,))
    for divisor in shape.not_multiple_of:
        yield Number(integer=divisor.denominator == 1, multiple_of=divisor)


def step_of(shape: Number) -> Rational | None:
    """What every value of the shape is a multiple of, or None."""
    return _common_multiple(1, shape.multiple_of) if shape.integer else shape.multiple_of


def _common_multiple(a: Rational | None, b: Rational | None) -> Rational | None:
    if a is None or b is None:
        return a or b
    return Fraction(lcm(a.numerator, b.numerator), gcd(a.denominator, b.denominator))


def _holds_number(shape: Number, value: Rational) -> bool:
    low, high, step = shape.low, shape.high, step_of(shape)
    return (
        (not low or (value, False) >= low)
        and (not high or (value, high.exclusive) <= (high.value, False))
        and (not step or value % step == 0)
        and all(value % divisor for divisor in shape.not_multiple_of)
    )


def meet_strings(a: String, b: String) -> String | None:
    shape = String(
        max(a.min, b.min),
        least(a.max, b.max),
        tuple(dict.fromkeys(a.matching + b.matching)),
        tuple(dict.fromkeys(a.avoiding + b.avoiding)),
        None,
        a.excluded + b.excluded,
        a.unenforced + b.unenforced,
        a.is_quote or b.is_quote,
    )
    if (shape.max is not None and shape.min > shape.max) or set(shape.matching) & set(
        shape.avoiding
    ):
        return None
    if a.values is None and b.values is None:
        return shape
    values = a.values if a.values is not None else b.values or ()
    spend((len(values) + len(b.values or ()) + len(shape.excluded)) // 4)
    shared = set(b.values if b.values is not None else values).difference(shape.excluded)
    shape = shape._replace(excluded=())
    verdicts = {value: holds_string(shape, value) for value in values if value in shared}
    kept = tuple(value for value, verdict in verdicts.items() if verdict is not False)
    if not kept:
        return None
    return shape._replace(values=kept) if None in verdicts.values() else String(values=kept)


def negate_string(shape: String) -> Iterator[String]:
    if shape.min:
        yield String(max=shape.min - 1)
    if shape.max is not None and shape.max < MAX_COUNT:
        yield String(min=shape.max + 1)
    yield from (String(avoiding=(language,)) for language in shape.matching)
    yield from (String(matching=(language,)) for language in shape.avoiding)
    if shape.values is not None:
        yield String(excluded=shape.values)
    if shape.excluded:
        yield String(values=shape.excluded)
    if shape.unenforced:
        yield String(unenforced=shape.unenforced)
    if shape.is_quote:
        yield String(unenforced=(Unenforced("x-quote", "#", "a quote cannot be negated"),))


def holds_string(shape: String, value: str) -> bool | None:
    """Whether a string has the shape, or None if a keyword known only in part leaves that open."""
    if len(value) < shape.min or (shape.max is not None and len(value) > shape.max):
        return False
    if value in shape.excluded or (shape.values is not None and value not in shape.values):
        return False
    is_certain = not (shape.unenforced or shape.is_quote)
    for languages, wanted in ((shape.matching, True), (shape.avoiding, False)):
        for language in languages:
            verdict = language.contains(value)
            if verdict is None:
                is_certain = False
            elif verdict != wanted:
                return False
    return is_certain or None
