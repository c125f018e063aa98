"""Quotes, examples, retries and loops, alike on all three back ends."""

import asyncio
import math
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

import llamarail as lr
from tests.support.fake_server import fake_llama_server, llama_messages

pytestmark = pytest.mark.filterwarnings("ignore:Ollama will not enforce")
LETTER = 'Zoë "Q" Marsh pays 12 € to Bo.'
CALLS = {
    "generate": lambda model, *given, **options: model.generate(*given, **options),
    "async": lambda model, *given, **options: asyncio.run(model.agenerate(*given, **options)),
    "batch": lambda model, prompt, output, **options: (
        next(model.batch([prompt], output, **options)).value
    ),
}


class Party(BaseModel):
    name: lr.Quote


def third_time_lucky(value, info):
    info.context.append(value)
    if len(info.context) < 3:
        raise ValueError("try a luckier one")
    return value


Lucky = Annotated[int, Field(ge=1, le=9), AfterValidator(third_time_lucky)]


@pytest.mark.parametrize("options", [{}, {"source": LETTER}])
def test_a_quote_is_a_span_of_the_source_or_of_the_last_message(backend, options):
    prompt = f"Invent a name that is not in this text: {LETTER}"
    try:
        name = backend.generate(prompt, Party, **options).name
    except lr.OutputError:
        assert isinstance(backend, lr.Ollama)
    else:
        assert name and options.get("source", prompt)[name.start : name.end] == name


@pytest.mark.parametrize("route", ["gbnf", "callback"])
def test_a_quote_holds_in_llama_cpps_own_sampling(llm, route):
    constraint = lr.typed(Party, source=LETTER)
    if route == "gbnf":
        name = lr.LlamaCpp(llm, engine="gbnf").generate("Invent a name.", constraint).name
    else:
        processor = constraint.logits_processor(llm)
        reply = llm.create_completion("A name:", logits_processor=processor, max_tokens=99)
        name = constraint.parse(reply["choices"][0]["text"]).name
    assert name and LETTER[name.start : name.end] == name


def test_examples_come_first_so_that_prompts_share_them(backend):
    examples = [("Al pays.", {"name": "Al"}), ("Cy owes.", Party(name="Cy"))]
    prompt = backend.render("Di lends.", Party, examples=examples)
    parts = ["- name", "Al pays.", '{"name": "Al"}', "Cy owes.", '{"name": "Cy"}', "Di lends."]
    assert sorted(parts, key=prompt.index) == parts


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_retries_ask_again_as_often_as_they_may(backend, call):
    with pytest.raises(lr.OutputError, match="luckier"):
        call(backend, "Pick a number.", Lucky, retries=1, context=(seen := []))
    assert len(seen) == 2
    value = call(backend, "Pick a number.", Lucky, retries=5, context=(seen := []))
    assert len(seen) == 3 and value == seen[-1]


def test_a_retry_shows_the_answer_and_the_validators_words(llm):
    llm.reset()
    lr.LlamaCpp(llm).generate("Pick a number.", Lucky, retries=2, context=(seen := []))
    read = llm.detokenize(llm.input_ids[: llm.n_tokens].tolist()).decode()
    assert f'assistant\n{{"value": {seen[0]}}}' in read
    assert read.count("try a luckier one") == 2


def test_a_stream_refuses_retries(backend):
    with pytest.raises(ValueError, match="retries"):
        backend.stream("Hi", int, retries=1)


class Guest(BaseModel):
    name: str = Field(max_length=12)
    is_adult: bool


def test_a_server_gives_a_confidence_for_each_value(model):
    chances = model.complete("Bo or Al is 17, or perhaps 19.", Guest).confidence
    assert chances.keys() == {"", "/name", "/is_adult"}
    assert 0 < chances[""] <= chances["/name"] * chances["/is_adult"] < 0.9


def test_a_servers_confidence_is_close_to_that_in_process(llama_server, llm):
    def confidence(model):
        with model:
            return model.complete(
                "Is a tomato a fruit?", lr.regex("Yes|No"), describe=False
            ).confidence

    own = confidence(lr.LlamaCpp(llm))[""]
    assert own < 0.95 and confidence(lr.LlamaServer(llama_server))[""] == pytest.approx(
        own, abs=0.08
    )


@pytest.mark.parametrize(
    ("listed", "share"),
    [({"The": 0.6, "yes": 0.3, "no": 0.1}, 0.75), ({"The": 0.6}, 1), ({"n": 0.5}, 0.3)],
    ids=["some are refused", "none is left", "none is refused"],
)
def test_a_servers_probabilities_are_shared_among_what_is_allowed(listed, share):
    asked = []

    def script(exchange):
        asked.append("n_probs" in exchange.body)
        first, *rest = llama_messages("yes")
        top = [{"token": text, "logprob": math.log(chance)} for text, chance in listed.items()]
        token = {"token": "yes", "logprob": math.log(0.3), "top_logprobs": top}
        exchange.stream([first | {"completion_probabilities": [token]}, *rest])

    with fake_llama_server(script) as url, lr.LlamaServer(url) as model:
        answer = lr.choice(["yes", "no"])
        assert model.complete("Hi", answer, describe=False).confidence == {"": pytest.approx(share)}
        model.generate("Hi", answer, describe=False)
    assert asked == [True, False]


def test_every_token_of_a_character_counts_towards_its_confidence():
    def script(exchange):
        first, *rest = llama_messages("🙂")
        tokens = [{"token": "", "logprob": math.log(chance)} for chance in (0.8, 0.25)]
        exchange.stream([first | {"completion_probabilities": tokens}, *rest])

    with fake_llama_server(script) as url, lr.LlamaServer(url) as model:
        done = model.complete("Hi", lr.regex(".+"), describe=False)
    assert done.confidence == {"": pytest.approx(0.2)}


def test_only_a_model_in_process_has_probabilities(model):
    with pytest.raises(lr.BackendError, match="LlamaCpp"):
        model.probabilities("Is ice cold?", lr.choice(["yes", "no"]))


ENDLESS = lr.regex("(la la land, ){8,}the end")


@pytest.mark.slow
def test_a_loop_is_cut_short_with_its_cause(backend):
    with pytest.raises(lr.TruncatedError, match=r"loop.*land") as caught:
        backend.generate("Sing forever.", ENDLESS, describe=False)
    assert len(caught.value.text) < 1000


def test_a_loop_is_closed_or_left_to_run_if_the_caller_says_so(llm):
    model = lr.LlamaCpp(llm)
    with pytest.warns(lr.LlamarailWarning):
        done = model.complete("Sing forever.", ENDLESS, describe=False, on_limit="close")
    assert done.finish_reason == "closed" and len(done.text) < 1000
    with pytest.raises(lr.TruncatedError, match="max_tokens=250"):
        model.generate("Sing forever.", ENDLESS, describe=False, max_tokens=250)
