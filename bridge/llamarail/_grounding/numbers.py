"""Finds the numbers in a text: "12,480", "1.234,56 €", "2.5 million" and "twenty-one"."""

from collections import Counter
from collections.abc import Iterable
from decimal import Context, Decimal

import regex

from llamarail._grounding.locales import decimal_mark, mark_of_language, scale_words
from llamarail._grounding.readings import Mention, Reading, convention_of, settled

# No number is written with more characters than this, so a longer run is never read.
_LONGEST = 120
_EXACT = Context(prec=2 * _LONGEST)
_GROUP_MARKS = "'’\xa0\u202f\u2009\u066c"
_SIGN = r"(?<![\w)%\-−–./\p{Sc}])[-−–]"
_GROUP = rf"[{_GROUP_MARKS}]\d{{3}}(?!\d)"
# "1,200,300" and "1,2" are numbers, but "1,2,3", "[1,200]" and "Ann,34,120" are lists.
_IN_LIST = r"(?:\w,\d+|(?:\[|\w\()[-\d,.]{1,400})"
_COMMAS = rf"(?:(?<!{_IN_LIST})(?:(?:,\d\d){{0,9}}(?:,\d{{3}}){{1,30}}|,\d{{1,4}})(?!\d|,\w))"
_UNSIGNED = rf"(?:\d++(?:\.\d++|{_GROUP})*+{_COMMAS}?(?:[.\u066b]\d++)?|(?<![\w.])\.\d++)"
_FRACTION = r"(?<![\d/])\d/\d\d?(?![\d/])"
# What a quote may not split.
WHOLE_NUMBER = rf"(?:{_FRACTION}|(?:{_SIGN})?{_UNSIGNED})"

_CURRENCY = r"(?:[A-Z]{0,2}\p{Sc}|\b[A-Z]{2,3})"
_DIGITS = regex.compile(rf"{_UNSIGNED}(?:[eE][-+]?\d\d?\b)?")
# A plain space also parts two numbers, so both readings are kept.
_SPACED_DIGITS = regex.compile(r"(?<![\d.,])\d{1,3}(?: \d{3}){1,6}(?:[.,]\d+)?(?!\d)")
# A hyphen after capitals is mostly part of a code, as in "INV-2023".
_INNER_SIGN = r"(?<=[^A-Z]|EUR|CHF|GBP|USD)(?<!\d\s?\p{Sc}\s?)[-−]"
_BEFORE = regex.compile(rf"(?r)(?P<sign>{_SIGN})?(?:{_CURRENCY}\s?(?P<sign>{_INNER_SIGN})?)?")
_AFTER = regex.compile(r"\s?(?:%|\p{Sc}|[A-Z]{3}\b)")
# Accounts write a negative amount as "(1,234.50)" or "1,234.50-", at the end of a line or a cell.
_AMOUNT = regex.compile(r"\d.*(?:(?P<cents>[.,]\d\d)|[,.]\d{3})")
_CLOSING = regex.compile(
    r"\)(?=[.,;]?(?:$|[\r\n\t|\"]|\s[\s|]|\s\p{Sc}?\s?[(\d]))|[-−](?=$|[\r\n\t|\"]|\s[\s|])"
)
# Without a colon or a currency sign before them, the brackets may as well be an aside.
_OPENING = regex.compile(r"(?r)(?:(?P<colon>:)\s{0,8}|(?P<sign>\p{Sc})\s?)?\((?P<inner>\p{Sc})?")
_AS_FRACTION = regex.compile(r"(?<![\d/.,])(?:(\d{1,3})[ -])?([1-9])/([1-9]\d?)(?![\d/])")
# So many characters are enough to tell a text's language.
LANGUAGE_SAMPLE = 20_000
# After an amount of money only. Elsewhere these are units, such as kelvins and bytes.
_SCALE_LETTERS = {"K": 10**3, "M": 10**6, "m": 10**6, "B": 10**9}
_NEXT_WORD = regex.compile(r"\s?(\p{L}+)")
_BY_DECIMAL_MARK = {
    mark: regex.compile(
        rf"(\d*|[^\D0]\d{{0,2}}(?:[{groups}]\d{{2,3}})*[{groups}]\d{{3}})"
        rf"(?:[{mark}\u066b](\d+))?([eE][-+]?\d+)?"
    )
    for mark, groups in ((".", f", {_GROUP_MARKS}"), (",", f". {_GROUP_MARKS}"))
}

_ONES = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
_TEENS = "fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_COUNTS = {word: n for n, word in enumerate(f"{_ONES} {_TEENS}".split())}
_COUNTS |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_FACTORS = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_BELOW_100 = (
    rf"(?:(?:{_TENS})(?:[-\s](?:{'|'.join(_ONES.split()[1:10])})\b)?|{_ONES} {_TEENS})\b"
).replace(" ", "|")
_FACTOR = rf"\s(?:{'|'.join(_FACTORS)})\b"
_IN_WORDS = regex.compile(
    rf"(?i)\b(?:{_BELOW_100}|a(?={_FACTOR}))(?:{_FACTOR}(?:(?:\sand)?\s{_BELOW_100})?){{0,8}}"
)


def numbers_in(text: str, locale: str | None) -> list[Mention]:
    found = [
        (match, readings)
        for pattern in (_DIGITS, _SPACED_DIGITS)
        for match in pattern.finditer(text)
        if len(match[0]) <= _LONGEST and (readings := _readings(match[0]))
    ]
    mark = decimal_mark(locale) if locale else None
    if not mark and any(len(set(readings.values())) > 1 for _, readings in found):
        mark = _agreed_mark(text, found)
    mentions = [_mention(text, *it.span(), settled(each, mark), locale) for it, each in found]
    values = Counter(each.words for it in mentions for each in it.readings)
    mentions = [_in_accounts(text, it, values) for it in mentions]
    for match in _IN_WORDS.finditer(text):
        mentions.append(Mention(*match.span(), (match[0],), (_reading(_counted(match[0])),)))
    for match in _AS_FRACTION.finditer(text):
        whole, numerator, denominator = map(Decimal, match.groups("0"))
        if numerator < denominator:
            value = round(whole + numerator / denominator, 12).normalize()
            mentions.append(Mention(*match.span(), (match[0],), (_reading(value),)))
    return sorted(mentions)


def decimal_mark_in(text: str) -> str | None:
    digits = (it for it in _DIGITS.finditer(text) if len(it[0]) <= _LONGEST)
    return _agreed_mark(text[:LANGUAGE_SAMPLE], ((it, _readings(it[0])) for it in digits))


def _agreed_mark(
    text: str, found: Iterable[tuple[regex.Match[str], dict[str, Reading]]]
) -> str | None:
    """The decimal mark of the numbers that have one reading, unless the language has the other."""
    # "3,4" may as well be two numbers.
    mark = convention_of(each for it, each in found if not regex.fullmatch(r"\d+,\d", it[0]))
    return mark if mark_of_language(text) in (mark, None) else None


def _readings(digits: str) -> dict[str, Reading]:
    """The value under each decimal mark that fits."""
    readings = {}
    for mark, pattern in _BY_DECIMAL_MARK.items():
        if parts := pattern.fullmatch(digits):
            whole, fraction, exponent = parts.groups("")
            whole = "".join(filter(str.isdecimal, whole))
            readings[mark] = _reading(Decimal(f"{whole or 0}.{fraction}{exponent}"))
    return readings


def _mention(
    text: str, start: int, end: int, readings: tuple[Reading, ...], locale: str | None
) -> Mention:
    """The digits, with the sign, the scale and the currency that stand round them."""
    before = _BEFORE.match(text, max(start - 8, 0), start)
    assert before is not None
    factor, sign = Decimal(1), before["sign"] or ""
    word = _NEXT_WORD.match(text, end)
    if word and word[1] in _SCALE_LETTERS:
        if word.start(1) == end and before[0] != sign:
            factor, end = Decimal(_SCALE_LETTERS[word[1]]), word.end()
    elif word and (scale := scale_words(locale).get(word[1].lower())):
        factor, end = Decimal(scale), word.end()
    if sign or factor != 1:
        factor = -factor if sign else factor
        readings = tuple(_times(it, factor) for it in readings)
    digits, after = text[start:end], _AFTER.match(text, end)
    copies = (sign + digits, before[0] + digits, sign + digits + (after[0] if after else ""))
    if sign:
        start = before.start("sign")
    return Mention(start, end, tuple(dict.fromkeys(copies)), readings)


def _in_accounts(text: str, mention: Mention, values: Counter[str]) -> Mention:
    """An amount that may be negative gets both signs as its readings, the likelier first.

    A model often copies only the digits. Those stand for it too, unless `values` has theirs twice.
    """
    start, end, (digits, *_) = mention[:3]
    if not ((closing := _CLOSING.match(text, end)) and (amount := _AMOUNT.fullmatch(digits))):
        return mention
    signed, is_negative = digits + closing[0], bool(amount["cents"])
    if closing[0] == ")":
        if not (opening := _OPENING.match(text, max(start - 12, 0), start)):
            return mention
        signed = f"({signed}"
        is_negative = bool(opening["sign"] or (opening["colon"] and amount["cents"]))
        if opening["inner"] and not is_negative:  # As in "ten dollars ($10.00)".
            return mention
    mark = mark_of_language(text[max(start - 500, 0) : end + 500])
    likeliest = min(mention.readings, key=lambda it: it.convention != mark)
    positive = likeliest._replace(convention="")
    negative = _times(positive, Decimal(-1))
    unsigned = (*mention.copies, positive.forms[0]) if values[positive.words] == 1 else ()
    if is_negative:
        return Mention(start, end, (signed, f"-{digits}", *unsigned), (negative, positive))
    return Mention(start, end, (signed, *unsigned), (positive, negative)) if unsigned else mention


def _times(reading: Reading, factor: Decimal) -> Reading:
    value = _EXACT.multiply(Decimal(reading.forms[0]), factor)
    scaled = _reading(value if factor == -1 else _EXACT.normalize(value))
    return scaled._replace(convention=reading.convention)


def _reading(value: Decimal) -> Reading:
    shortest = f"{_EXACT.normalize(value):f}"
    forms = (f"{value:f}", shortest, shortest if "." in shortest else f"{shortest}.0")
    return Reading(tuple(dict.fromkeys(forms)), shortest)


def _counted(words: str) -> Decimal:
    total = group = 0
    for word in regex.findall(r"\w+", words.casefold()):
        if word in _FACTORS:
            group = (group or 1) * _FACTORS[word]
            if _FACTORS[word] > 100:
                total, group = total + group, 0
        else:
            group += _COUNTS.get(word, 0)
    return Decimal(total + group)
