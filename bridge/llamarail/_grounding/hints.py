"""Guesses how a text spells dates and numbers, where no locale and no other value settles that.

Asked whether 3.175 is three or three thousand, a small model does no better than a coin.
"""

import regex

from llamarail._grounding.locales import currency_signs

# The commonest words of the languages that write a decimal point, and of those that write a comma.
# All of the latter put a date's day before its month.
_WITH_POINT = regex.compile(
    r"(?i)\b(?:the|is|are|was|were|has|have|of|and|to|for|with|at|it|what|how)\b"
    r"|[\p{Han}\p{Hangul}]{2,4}"
)
_WITH_COMMA = regex.compile(
    r"(?i)\b(?:der|die|das|und|ist|von|mit|für|wie|le|la|les|et|est|des|du|pour|une|el|los|las|es"
    r"|del|por|una|de|il|di|è|che|della|os|da|em|é|uma|het|een|van|voor|och|og|är|det|på|jest|się"
    r"|je|ve|bir|dan|yang|и|в|на|не)\b"
)


def likely_conventions(text: str) -> list[str]:
    """Those that the text's language and currency suggest, as `Reading` names them."""
    point, comma = (len(it.findall(text)) for it in (_WITH_POINT, _WITH_COMMA))
    if comma > point:
        return [",", "dMy"]
    # Few countries but the United States put the month first.
    signs = "|".join(map(regex.escape, currency_signs()))
    is_day_first = regex.search(
        rf"(?<!\p{{L}})(?:{signs})\)?:?\s?\d|\d\s?(?:{signs})(?!\p{{L}})", text
    )
    return ["."] * (point > comma) + ["dMy"] * bool(is_day_first)
