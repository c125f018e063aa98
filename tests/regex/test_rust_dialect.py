"""Pydantic's patterns, judged by Pydantic."""

from typing import Annotated

import pytest
from pydantic import Field, TypeAdapter

import llamarail as lr

TEXTS = ["", "a", "b", "c", "aa", "ab", "a\xa0b", "A", "é", "α", "1", "²", *" -./]^ɤ"]


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"^[--/]$", r"^[]-a]$", r"^[a-c--b]$", r"^[a-c&&[^b]]$", r"^[a-b~~b-c]$"),
        *(r"(?x)^[a - c]$", r"(?x)^[ ^a]$", r"(?x)^a{2} ?$", "(?x)^a\xa0b$"),
        *(r"(?i)^[^\x{a7cb}]$", r"^\w$", r"^\p{Greek}|\P{L}", r"^[[:upper:][:punct:]]$", r"a\b"),
    ],
)
def test_agrees_with_pydantic(pattern):
    annotation = Annotated[str, Field(pattern=pattern)]
    constraint, judge = lr.typed(annotation), TypeAdapter(annotation).validator
    for text in TEXTS:
        assert constraint.matches(f'"{text}"') == judge.isinstance_python(text), text
