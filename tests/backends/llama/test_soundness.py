"""At a high temperature the real model wanders, and every finished output must still be valid."""

import datetime
import ipaddress
import re
from functools import partial
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, TypeAdapter

import llamarail as lr

SEEDS = range(4)
MAX_TOKENS = 90
LABELS = [f"{kind} {n}" for kind in ("billing", "bug", "café", "sales", "退货") for n in range(100)]
OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"


class Line(BaseModel):
    sku: str = Field(pattern=r"^[A-Z]{2}-[0-9]{2}$")
    quantity: int = Field(ge=1, le=99)


class Invoice(BaseModel):
    vendor: str = Field(max_length=10)
    due: datetime.date
    lines: list[Line] = Field(min_length=1, max_length=2)


class Tree(BaseModel):
    value: int = Field(ge=0, le=9)
    children: list["Tree"] = Field(max_length=2)


class Volume(BaseModel):
    tool: Literal["volume"]
    level: int = Field(ge=-20, le=11)


class Timer(BaseModel):
    tool: Literal["timer"]
    seconds: int = Field(gt=59, lt=3600)


def typed_case(prompt, annotation):
    return prompt, partial(lr.typed, annotation), TypeAdapter(annotation).validate_json


def regex_case(prompt, pattern):
    return prompt, partial(lr.regex, pattern), re.compile(pattern).fullmatch


CASES = {
    "invoice": typed_case("Write an invoice as JSON.", Invoice),
    "labels": ("Label this: refund please.", partial(lr.choice, LABELS), LABELS.__contains__),
    "tree": typed_case("Write a tiny tree as JSON.", Tree),
    "tools": typed_case("Be louder.", Annotated[Volume | Timer, Field(discriminator="tool")]),
    "ipv4": (
        "An IP address?",
        partial(lr.regex, rf"({OCTET}\.){{3}}{OCTET}"),
        ipaddress.IPv4Address,
    ),
    "cjk": regex_case("Say hello in Chinese.", "[一-鿿]{2,4}"),
    "emoji": regex_case("How do you feel?", "[😀-🙏]{1,3}"),
}


def through_generate(model, prompt, constraint, **options):
    try:
        return model.complete(prompt, constraint, describe=False, **options).text
    except lr.TruncatedError:
        return None


def through_callback(model, prompt, constraint, **options):
    processor = constraint.logits_processor(model.llm)
    chat = [{"role": "user", "content": prompt}]
    reply = model.llm.create_chat_completion(chat, logits_processor=processor, **options)
    processor.raise_if_failed()
    (choice,) = reply["choices"]
    return choice["message"]["content"] if choice["finish_reason"] == "stop" else None


@pytest.mark.parametrize("route", [through_generate, through_callback])
@pytest.mark.parametrize("case", CASES)
def test_every_finished_output_is_valid(model, case, route):
    prompt, build, judge = CASES[case]
    write = partial(route, model, prompt, build(), temperature=1.2, max_tokens=MAX_TOKENS)
    finished = [text for seed in SEEDS if (text := write(seed=seed)) is not None]
    assert all(map(judge, finished))
    # Only a tree has no bound on its length.
    assert len(finished) >= (2 if case == "tree" else len(SEEDS))
    assert len(set(finished)) > 1
