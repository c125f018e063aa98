"""What every back end promises, on the real model and the real servers."""

import datetime
import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pytest
from pydantic import BaseModel, Field, field_validator

import llamarail as lr
from tests.support.backends import open_backend

PHONE = r"\(\d{3}\) \d{3}-\d{4}"


class Line(BaseModel):
    item: str = Field(max_length=12)
    quantity: int = Field(ge=1, le=20)


class Order(BaseModel):
    day: datetime.date
    status: Literal["paid", "open"]
    lines: list[Line] = Field(min_length=1, max_length=2)


class Never(BaseModel):
    flag: bool

    @field_validator("flag")
    @classmethod
    def refuse(cls, _):
        raise ValueError("no flag will do")


def get_weather(city: Literal["Paris", "Oslo"], metric: bool):
    """The weather in a city."""


def ring_bell(times: Literal[1, 2, 3]):
    """Ring the bell."""


@pytest.fixture(params=["masks", "gbnf", "llama-server", "ollama"])
def model(request):
    with open_backend(request, request.param) as backend:
        yield backend


def test_a_type_and_a_regex_give_valid_values(model):
    for seed in (1, 2):
        options = {"temperature": 1.0, "seed": seed, "max_tokens": 200}
        done = model.complete("Two pens, paid on 3 May 2024.", Order, **options)
        assert done.value == Order.model_validate_json(done.text)
        assert re.fullmatch(PHONE, model.generate("A phone number?", lr.regex(PHONE), **options))


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?:[一-龥]){3}",
        r"[😀-🙏]{2}é{2}",
        r'"\\\n\t[a-c]+?/-',
        r"(?=.*\d)[a-z\d]{4}",
        "a\u2028b\x85",
    ],
)
def test_patterns_that_servers_get_wrong_by_themselves(model, pattern):
    text = model.generate("Write something.", lr.regex(pattern), max_tokens=60)
    assert re.fullmatch(pattern, text)


def test_a_choice_comes_back_as_plain_text(model):
    options = ['say "yes"', "back\\slash"]
    assert model.generate("Pick one.", lr.choice(options)) in options


@pytest.mark.parametrize("output", [Line, lr.regex(r'"[😀-🙏]{2}\\ \d{4}')], ids=["json", "regex"])
def test_a_stream_grows_into_the_completion(model, output):
    partials = list(model.stream("Three pens.", output))
    done = partials[-1].completion
    assert len(partials) > 3
    assert "".join(partial.delta for partial in partials) == done.text
    assert all(done.text.startswith(partial.text) for partial in partials)
    assert [partial.completion for partial in partials[:-1]] == [None] * (len(partials) - 1)
    assert (done.finish_reason, done.reasoning) == ("stop", None)
    assert done.prompt_tokens > 3 and done.completion_tokens > 3


def test_a_stream_of_json_shows_the_value_so_far(model):
    values = [partial.value for partial in model.stream("Three pens.", Line)]
    assert {"item": values[-1].item} in values


def test_an_abandoned_stream_leaves_the_model_usable(model):
    for _ in range(3):  # More than the server has slots.
        stream = model.stream("Count.", lr.regex(r"(\d[a-z]){700}"))
        assert next(stream).text
        stream.close()
    assert model.generate("Is snow white?", bool) in (True, False)


def test_a_cut_off_answer_keeps_its_text(model):
    with pytest.raises(lr.TruncatedError, match="max_tokens=5 ran out") as caught:
        model.generate("Count.", lr.regex(r"\d{20}"), max_tokens=5)
    assert re.fullmatch(r"\d{4,5}", caught.value.text)


def test_a_validator_runs_on_the_reply(model):
    with pytest.raises(lr.OutputError, match="no flag will do") as caught:
        model.generate("Raise a flag.", Never)
    assert json.loads(caught.value.text)["flag"] in (True, False)


def test_seeds_are_honoured(model):
    def letters(seed):
        return model.generate("Letters:", lr.regex("[a-z]{12}"), temperature=2.0, seed=seed)

    letters(0)  # A prompt that is not in the cache yet gives slightly different logits.
    assert letters(0) == letters(0) != letters(2**32 - 2)


def test_threads_each_get_their_own_answer(model):
    def ask(number):
        return model.generate(f"Question {number}", lr.regex(f"{number}:[a-z]{{3}}"))

    with ThreadPoolExecutor(6) as pool:
        assert [text[0] for text in pool.map(ask, range(6))] == list("012345")


def test_a_tool_call_has_the_arguments_of_its_tool(model):
    earlier = {"name": "ring_bell", "arguments": '{"times": 1}'}
    call = {"id": "1", "type": "function", "function": earlier}
    chat = [
        {"role": "user", "content": "Ring once."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "done"},
        {"role": "user", "content": "What is the weather in Oslo?"},
    ]
    called = model.generate(chat, lr.tools([get_weather, ring_bell]), max_tokens=80)
    expected = {"get_weather": {"city", "metric"}, "ring_bell": {"times"}}
    assert set(dict(called.arguments)) == expected[called.name]


def test_thinking_works_where_the_template_opens_no_block(model):
    done = model.complete(
        "Explain why the sky is blue, then give a pen count.", Line, thinking_budget=4
    )
    assert done.reasoning and isinstance(done.value, Line)
