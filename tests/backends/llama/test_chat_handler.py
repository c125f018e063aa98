import json

import instructor
import jsonschema
import numpy as np
import pytest
from llama_cpp import LlamaGrammar
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel, Field

import llamarail as lr
from tests.support.functions import CITY, FUNCTIONS, MINUTES, TOOLS

CHAT = [{"role": "user", "content": "What is the weather in Oslo?"}]
CITY_FORMAT = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}


@pytest.fixture(autouse=True)
def handler(llm, monkeypatch):
    monkeypatch.setattr(llm, "chat_handler", lr.chat_handler())


def whole(llm, chat=CHAT, **options):
    reply = llm.create_chat_completion(chat, temperature=0, **options)
    (choice,) = ChatCompletion.model_validate(reply).choices
    calls = [(c.function.name, c.function.arguments) for c in choice.message.tool_calls or ()]
    return choice.message.content or "", calls, choice.finish_reason


def streamed(llm, chat=CHAT, **options):
    chunks = llm.create_chat_completion(chat, temperature=0, stream=True, **options)
    choices = [ChatCompletionChunk.model_validate(chunk).choices[0] for chunk in chunks]
    assert choices[0].delta.role == "assistant"
    assert not any(choice.finish_reason for choice in choices[:-1])
    parts = [call for choice in choices for call in choice.delta.tool_calls or ()]
    calls = [(p.function.name, "".join(q.function.arguments for q in parts)) for p in parts if p.id]
    return "".join(c.delta.content or "" for c in choices), calls, choices[-1].finish_reason


both_ways = pytest.mark.parametrize("ask", [whole, streamed])


def favour(llm, text):
    return {llm.tokenize(text.encode())[0]: 100}


def test_json_mode_gives_an_object(llm):
    content, _, _ = whole(
        llm, response_format={"type": "json_object"}, logit_bias=favour(llm, "{}")
    )
    assert json.loads(content) == {}


@both_ways
def test_auto_lets_the_model_call_or_talk(llm, ask):
    def start_with(text):
        (token,), steps = llm.tokenize(text.encode()), []

        def processor(input_ids, scores):
            scores[token] += 0 if steps else 100
            steps.append(None)
            return scores

        return [processor]

    _, calls, reason = ask(llm, tools=TOOLS, logits_processor=start_with('{"'))
    assert (len(calls), reason) == (1, "tool_calls")
    content, calls, _ = ask(llm, tools=TOOLS, logits_processor=start_with("It"), max_tokens=4)
    assert content.startswith("It") and not calls


def writing(llm, text):
    """A processor that favours a text, wherever the model is asked. It lists those places."""
    asked = []

    def processor(input_ids, scores):
        written = llm.detokenize(input_ids.tolist()).decode().rpartition("assistant\n")[2]
        asked.append(written)
        rest = llm.tokenize(text.removeprefix(written).encode())
        scores[rest[0] if rest else llm.token_eos()] += 100
        return scores

    return [processor], asked


def test_several_calls_with_their_forced_text_skipped(llm, monkeypatch):
    calls = [("timer", '{"minutes": 5}'), ("weather", '{"city": "Oslo"}')]
    text = json.dumps([{"name": name, "arguments": json.loads(it)} for name, it in calls])
    processors, asked = writing(llm, text)
    assert whole(llm, tools=TOOLS, logits_processor=processors) == ("", calls, "tool_calls")
    assert len(asked) < len(llm.tokenize(text.encode())) * 0.75
    monkeypatch.setattr(llm, "chat_handler", lr.chat_handler(parallel_tool_calls=False))
    options = {"tool_choice": "required", "logit_bias": favour(llm, "[")}
    assert len(whole(llm, tools=TOOLS[1:], **options)[1]) == 1


def test_thoughts_come_before_a_call(llm, monkeypatch):
    monkeypatch.setattr(llm, "chat_handler", lr.chat_handler(thinking_budget=4))
    choice = {"type": "function", "function": {"name": "timer"}}
    reply = llm.create_chat_completion(CHAT, tools=TOOLS, tool_choice=choice, temperature=0)
    message = reply["choices"][0]["message"]
    assert message["reasoning_content"] and message["tool_calls"][0]["function"]["name"] == "timer"


def test_auto_beside_a_response_format_gives_one_or_the_other(llm):
    options = {"tools": TOOLS, "response_format": CITY_FORMAT}
    assert whole(llm, logit_bias=favour(llm, "name"), **options)[2] == "tool_calls"
    content, calls, _ = whole(llm, logit_bias=favour(llm, "city"), **options)
    assert list(json.loads(content)) == ["city"] and not calls


@both_ways
def test_a_plain_request_is_answered_as_before(llm, ask, monkeypatch):
    options = {"max_tokens": 6, "tools": TOOLS, "tool_choice": "none"}
    llm.reset()
    ours = ask(llm, **options)
    monkeypatch.setattr(llm, "chat_handler", None)
    llm.reset()
    assert ours == ask(llm, **options)


def test_legacy_functions_and_an_uncalled_handler(llm, monkeypatch):
    monkeypatch.setattr(llm, "chat_handler", lr.chat_handler)
    reply = llm.create_chat_completion(CHAT, functions=FUNCTIONS, function_call={"name": "timer"})
    (choice,) = ChatCompletion.model_validate(reply).choices
    jsonschema.validate(json.loads(choice.message.function_call.arguments), MINUTES)
    assert choice.finish_reason == "function_call"


def test_a_call_and_its_result_reach_the_model(llm):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    chat = [
        *CHAT,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Sleet<|im_end|>"},
    ]
    whole(llm, chat, max_tokens=1)
    context = llm.detokenize(llm.input_ids[: llm.n_tokens].tolist()).decode()
    assert '{"name": "weather", "arguments": {}}' in context
    assert "Result of weather: Sleet<|im_end|>" in context


@both_ways
def test_running_out_says_length_unless_closing(llm, ask, monkeypatch):
    text = {"type": "json_object", "schema": {"type": "string", "pattern": "^1+$"}}
    options = {"response_format": text, "max_tokens": 6, "logit_bias": favour(llm, "1")}
    assert ask(llm, **options)[2] == "length"
    monkeypatch.setattr(llm, "chat_handler", lr.chat_handler(on_limit="close"))
    with pytest.warns(lr.LlamarailWarning):
        content, _, reason = ask(llm, **options)
    assert (content, reason) == ('"1111"', "stop")


@both_ways
def test_an_error_in_the_callback_is_raised(llm, ask):
    with pytest.raises(ZeroDivisionError):
        ask(llm, response_format=CITY_FORMAT, logits_processor=[lambda ids, scores: 1 / 0])


def test_llama_cpp_pythons_own_grammar_holds_and_is_not_shown(llm):
    content, _, _ = whole(llm, grammar=LlamaGrammar.from_string('root ::= "<" [a-c] ">"'))
    assert content in ("<a>", "<b>", "<c>")
    assert "root" not in llm.detokenize(llm.input_ids[: llm.n_tokens].tolist()).decode()


def test_logprobs_of_free_text_are_the_models_own(llm):
    reply = llm.create_chat_completion(CHAT, temperature=0, max_tokens=1, logprobs=True)
    (token,) = reply["choices"][0]["logprobs"]["content"]
    prompt = llm.input_ids[: reply["usage"]["prompt_tokens"]].tolist()
    llm.reset()
    llm.eval(prompt)
    logits = np.ctypeslib.as_array(llm._ctx.get_logits(), (llm.n_vocab(),))
    assert token["logprob"] == pytest.approx(llm.logits_to_logprobs(logits).max(), abs=0.02)


class Person(BaseModel):
    name: str = Field(max_length=12)
    # The prompt gives an age outside these bounds, so only the masks can make the reply valid.
    age: int = Field(ge=70, le=79)


@pytest.mark.parametrize("mode", ["TOOLS", "JSON_SCHEMA"])
def test_instructor(llm, mode):
    create = instructor.patch(
        create=llm.create_chat_completion_openai_v1, mode=instructor.Mode[mode]
    )
    chat = [{"role": "user", "content": "Ada is 36 years old."}]
    person = create(messages=chat, response_model=Person, temperature=0, max_retries=0)
    assert isinstance(person, Person) and 70 <= person.age <= 79
    *_, last = create(
        messages=chat, response_model=instructor.Partial[Person], temperature=0, stream=True
    )
    assert 70 <= last.age <= 79
