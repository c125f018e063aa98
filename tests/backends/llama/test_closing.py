"""Closing with the real model. LLAMARAIL_SAMPLE sets how many schemas and types are tried."""

import os
import random
import re
import warnings

import pytest
from pydantic import BaseModel, Field, TypeAdapter

import llamarail as lr
from tests.support.corpus import read_cases
from tests.support.judge import first_error
from tests.support.warned import ours
from tests.support.zoo import ZOO

SAMPLE = int(os.environ.get("LLAMARAIL_SAMPLE", 3))
CHAT = [{"role": "user", "content": "Write a long story as JSON."}]

pytestmark = pytest.mark.filterwarnings("ignore::llamarail.LlamarailWarning")


class Story(BaseModel):
    title: str = Field(max_length=12)
    tags: list[bool] = Field(min_length=1, max_length=2)


def through_generate(model, constraint, budget, **options):
    result = model.complete(
        CHAT, constraint, max_tokens=budget, on_limit="close", describe=False, **options
    )
    return result.text, result.completion_tokens, result.finish_reason


def through_callback(model, constraint, budget, *, temperature=0, **options):
    processor = constraint.logits_processor(model.llm, on_limit="close", max_tokens=budget)
    reply = model.llm.create_chat_completion(
        CHAT, logits_processor=processor, max_tokens=budget, temperature=temperature, **options
    )
    processor.raise_if_failed()
    text = reply["choices"][0]["message"]["content"]
    return text, reply["usage"]["completion_tokens"], processor.finish_reason or "stop"


both_routes = pytest.mark.parametrize("route", [through_generate, through_callback])


def stated_minimum(route, model, constraint):
    try:
        route(model, constraint, 1)
    except lr.TruncatedError as error:
        return int(re.search(r"needs at least (\d+) tokens", str(error))[1])
    return 1


def closed_texts(route, model, constraint):
    minimum = stated_minimum(route, model, constraint)
    for budget in (minimum, minimum + 1, minimum + 6):
        if budget < model.llm.n_ctx() / 2:
            text, count, _ = route(model, constraint, budget, temperature=0.8, seed=budget)
            assert count <= budget
            yield text


@both_routes
def test_every_budget_from_the_minimum_gives_a_valid_value(model, route):
    story = lr.typed(Story)
    route(model, story, 500)  # Later runs then share one state of the prompt cache.
    free_text, free_count, reason = route(model, story, 500)
    assert reason == "stop"
    minimum = stated_minimum(route, model, story)
    assert minimum < free_count
    for budget in range(minimum, free_count + 3):
        text, count, reason = route(model, story, budget)
        Story.model_validate_json(text)
        assert count <= budget
        if budget < free_count:
            assert reason == "closed"
        else:
            assert (text, reason) == (free_text, "stop")


@both_routes
def test_a_small_budget_is_refused_before_generating(model, route, batches):
    with pytest.raises(lr.TruncatedError, match=r"max_tokens=4 .* at least 5 tokens"):
        route(model, lr.regex(r"\d{5}"), 4)
    assert batches == []


@both_routes
def test_one_warning_says_that_the_budget_bound(model, route):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert route(model, lr.regex(r"\d{3}"), 3)[2] == "stop"
        assert not ours(caught)
        assert route(model, lr.regex(r"(\d{30})?\.\.|\d{40}"), 5)[0] == ".."
        assert route(model, lr.regex(r"\d+x"), 3)[2] == "closed"
    assert [warning.category for warning in ours(caught)] == [lr.LlamarailWarning] * 2


def test_the_warning_points_at_the_caller(model):
    options = {"max_tokens": 3, "on_limit": "close", "describe": False}
    with pytest.warns(lr.LlamarailWarning) as caught:
        model.generate("Count.", lr.regex(r"\d+x"), **options)
        list(model.stream("Count.", lr.regex(r"\d+x"), **options))
    assert [warning.filename for warning in ours(caught)] == [__file__] * 2


def test_a_generous_budget_does_not_change_what_a_seed_draws(model):
    options = {"temperature": 1.2, "seed": 3, "describe": False}
    texts = []
    for on_limit in ("raise", "close"):
        model.llm.reset()
        texts.append(model.complete(CHAT, Story, on_limit=on_limit, **options).text)
    assert texts[0] == texts[1]


def test_a_closing_processor_starts_each_call_afresh(llm):
    processor = lr.regex(r"\d+x").logits_processor(llm, on_limit="close", max_tokens=4)
    for prompt in ("Count: 123456", "Now count further, from 123456789"):
        reply = llm.create_completion(prompt, logits_processor=processor, max_tokens=4)
        assert re.fullmatch(r"\d+x", reply["choices"][0]["text"])


@both_routes
def test_corpus_schemas_close(model, route, shared):
    closed = 0
    for case in read_cases(shared / "corpus" / "maskbench.jsonl.gz", 2 * SAMPLE + 10):
        try:
            constraint = lr.json_schema(case["schema"])
        except lr.ConstraintError:
            continue
        # A few schemas need more tokens than the test's context holds, and give no texts.
        texts = list(closed_texts(route, model, constraint))
        for text in texts:
            assert first_error(case["schema"], text) is None, (case["name"], text)
        if (closed := closed + bool(texts)) == SAMPLE:
            break
    assert closed == SAMPLE


@both_routes
@pytest.mark.parametrize("name", random.Random(0).sample(sorted(ZOO), min(SAMPLE, len(ZOO))))
def test_pydantic_types_close(model, route, name):
    texts = list(closed_texts(route, model, lr.typed(ZOO[name])))
    assert len(texts) == 3
    for text in texts:
        TypeAdapter(ZOO[name]).validate_json(text)
