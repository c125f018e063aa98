"""How tool calls are scored against labels that list each argument's right values."""

import re
from itertools import permutations
from typing import Any

# A call is {name: arguments}, and so is its label.
Call = dict[str, Any]


def are_expected(calls: list[Call], labels: list[Call]) -> bool:
    """Whether these are exactly the labelled calls, in any order."""
    return len(calls) == len(labels) and any(
        all(map(_is_call, order, labels)) for order in permutations(calls)
    )


def _is_call(call: Call, label: Call) -> bool:
    return call.keys() == label.keys() and all(_fits(call[name], label[name]) for name in call)


def _fits(value: Any, label: Any) -> bool:
    if isinstance(label, dict):
        # "" among a key's right values means that it may be left out.
        return (
            isinstance(value, dict)
            and value.keys() <= label.keys()
            and all(any(_fits(value.get(key, ""), it) for it in label[key]) for key in label)
        )
    if isinstance(label, list):
        return (
            isinstance(value, list) and len(value) == len(label) and all(map(_fits, value, label))
        )
    if isinstance(label, str) and isinstance(value, str):
        return _plain(value) == _plain(label)
    return bool(value == label)


def _plain(text: str) -> str:
    return re.sub(r"[^\w\s]", "", text).lower().strip()
