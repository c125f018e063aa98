"""Small builders for the shapes that a type is translated into."""

from functools import lru_cache

from llamarail._regex.compiler import compile_regex
from llamarail._schema.languages import Language
from llamarail._schema.shapes import ANYTHING, NEVER, Form, KeyRule, String

NO_OTHER_KEYS = KeyRule(ANYTHING, NEVER)


def string_in(*languages: Language, low: int = 0, high: int | None = None) -> Form:
    return (String(low, high, languages),)


@lru_cache(maxsize=256)
def language(name: str, pattern: str) -> Language:
    """The strings that match one of this package's own patterns in full."""
    return Language(name, compile_regex(pattern))
