"""Grammars for the decimal spellings of the numbers in a range, without a sign."""

from llamarail._grammar import charset
from llamarail._grammar.nodes import EMPTY, NOTHING, Expr, alt, chars, repeat, seq, text

DIGIT = chars(charset.span("0", "9"))
_NONZERO = chars(charset.span("1", "9"))
_POINT = text(".")
_TO_ZEROS, _TO_NINES = (str.maketrans("0123456789", digit * 10) for digit in "09")


def integers(low: int, high: int | None) -> Expr:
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
    return alt(*options, seq(_NONZERO, repeat(DIGIT, shortest, longest)))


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
            return repeat(DIGIT, max(required, 0), size)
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
