"""Guesses how a text spells dates and numbers, where no locale and no other value settles that.

Asked whether 3.175 is three or three thousand, or what 04/05/2022 means, a small model does no
better than a coin.
"""

import regex

from llamarail._grounding.locales import currency_signs

# The commonest words of the languages that write a decimal point, and of those that write a comma.
# All of the latter put a date's day before its month.
_WITH_POINT = regex.compile(
    r"\b(?:the|is|are|was|were|has|have|of|and|to|for|with|at|in|it|see|what|how)\b"
    r"|(?<!R)[$£]|[\p{Han}\p{Hangul}]{2,4}"
)
_WITH_COMMA = regex.compile(
    r"\b(?:der|die|das|und|ist|von|mit|für|wie|le|la|les|et|est|des|du|pour|une|el|los|las|es|del"
    r"|por|una|de|il|di|è|che|della|os|da|em|é|uma|het|een|van|voor|och|og|är|det|på|jest|się|je"
    r"|ve|bir|dan|yang|и|в|на|не|[Ee]uros?)\b|€"
)
_SENTENCE_START = regex.compile(r"(?<=(?:^|[.!?\n])\s{0,2})\p{Lu}(?=\p{Ll})")


def mark_of_language(text: str) -> str | None:
    """The decimal mark that goes with a text's words, if they tell."""
    # Elsewhere a capital is more likely a name, as in "Las Vegas".
    text = _SENTENCE_START.sub(lambda found: found[0].lower(), text)
    point, comma = (len(it.findall(text)) for it in (_WITH_POINT, _WITH_COMMA))
    return "," if comma > max(point, 1) else "." if point > comma else None


def likely_conventions(text: str) -> list[str]:
    """Those that the text's language and currency suggest, as `Reading` names them.

    With no hint, a number is read as JSON would read it.
    """
    if mark_of_language(text) == ",":
        return [",", "dMy"]
    # Few countries but the United States put the month first.
    signs = "|".join(map(regex.escape, currency_signs()))
    amount = rf"(?<!\p{{L}})(?:{signs})\)?:?\s?\d|\d\s?(?:{signs})(?!\p{{L}})"
    return [".", "dMy"] if regex.search(amount, text) else ["."]
