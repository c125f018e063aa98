"""Small builders for the JSON Schema that a type is translated into."""

from collections.abc import Iterable
from functools import lru_cache

from llamarail._grammar.nodes import Expr, Rule
from llamarail._grammar.rewrite import substitute
from llamarail._pydantic.sites import Json
from llamarail._regex.compiler import compile_regex
from llamarail._schema.keywords import LANGUAGES
from llamarail._schema.languages import Language


def any_of(options: Iterable[Json]) -> Json:
    distinct: list[Json] = []
    for option in options:
        if option not in distinct:
            distinct.append(option)
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def all_of(parts: list[Json]) -> Json:
    return parts[0] if len(parts) == 1 else {"allOf": parts}


def counts(unit: str, low: int, high: int | None) -> Json:
    """Such as `minItems` and `maxItems`, for the unit `Items`."""
    limits = {f"min{unit}": low or None, f"max{unit}": high}
    return {keyword: count for keyword, count in limits.items() if count is not None}


def string_in(*languages: Language) -> Json:
    return {"type": "string", LANGUAGES: list(languages)} if languages else {"type": "string"}


@lru_cache(maxsize=256)
def language(name: str, pattern: str) -> Language:
    """The strings that match one of this package's own patterns in full."""
    return Language(name, compile_regex(pattern))


def without_rules(grammar: Expr) -> Expr:
    """A grammar with no recursion, in the form that a `Language` takes."""
    return substitute(
        grammar, lambda leaf: without_rules(leaf.body) if type(leaf) is Rule else leaf
    )
