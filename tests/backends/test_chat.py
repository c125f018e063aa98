"""`chat` on all three back ends, with the real model."""

import asyncio
import json
from typing import Annotated, Literal

import pytest
from openai.types.chat import ChatCompletionMessage
from pydantic import AfterValidator, BaseModel, Field

import llamarail as lr
from llamarail._frontends.tool_call import in_message
from llamarail._openai.choice import Call, write
from llamarail._openai.request import Chat
from llamarail._tasks.settings import Tuning
from llamarail._tasks.turn import Turn
from tests.support.backends import open_backend

QUESTION = [{"role": "user", "content": "What is the weather in Oslo?"}]
ran = []


def get_weather(city: Literal["Oslo", "Rome"]):
    """Look up the weather in a city."""
    ran.append(city)
    return {"city": city, "sky": "sleet"}


def set_timer(minutes: Annotated[int, Field(ge=1, le=9)]):
    """Start a timer."""


TOOLS = [get_weather, set_timer]
NAMED = {"type": "function", "function": {"name": "get_weather"}}


class Verdict(BaseModel):
    is_cold: bool


@pytest.fixture(params=["auto", "llama-server", "ollama"])
def model(request):
    with open_backend(request, request.param) as backend:
        yield backend


def streamed(model, turn, **options):
    """The events of a turn, as OpenAI's routes get them."""
    chat = Chat(turn, options, Tuning(), stops=[], is_streamed=True, n=1, constraining="")
    return list(write(model._runtime, *chat.requests(model._runtime), chat))


def test_a_call_its_result_and_an_answer(model):
    ran.clear()
    reply = model.chat(QUESTION, tools=TOOLS, tool_choice=NAMED)
    (call,) = reply.calls
    assert (reply.content, reply.finish_reason, ran) == (None, "tool_calls", [])
    (sent,) = ChatCompletionMessage.model_validate(reply.message).tool_calls
    assert (sent.id, json.loads(sent.function.arguments)) == (call.id, call.arguments)
    chat = [*QUESTION, reply.message, call.result_message(call.run())]
    answer = asyncio.run(model.achat(chat, tools=TOOLS, tool_choice="none", output=Verdict))
    assert answer.value == Verdict.model_validate_json(answer.content)
    assert (answer.calls, answer.finish_reason) == ([], "stop")


def test_after_a_result_the_prompt_asks_for_the_answer(model):
    call = lr.ToolCall("get_weather", {"city": "Oslo"})
    asked = {"role": "assistant", "tool_calls": [in_message(call)]}
    chat = [*QUESTION, asked, call.result_message("Sleet")]

    def after_result(choice, **options):
        prompt = model.render(chat, Turn(chat, TOOLS, choice), **options)
        return prompt.partition("Result of get_weather: Sleet")[2]

    assert "Use this to answer" in after_result("auto")
    assert after_result("required") == after_result("auto", describe=False) != after_result("auto")


def test_free_text_may_run_out(model):
    reply = model.chat("Tell a long story.", max_tokens=5)
    assert reply.content and (reply.finish_reason, reply.completion_tokens) == ("length", 5)
    with pytest.raises(lr.TruncatedError):
        model.chat(QUESTION, tools=TOOLS, tool_choice="required", max_tokens=3)


def test_the_model_may_talk_or_call(model):
    # Without the description the model knows of no tools, and with examples it copies them.
    talk = model.chat("Say hello.", tools=TOOLS, describe=False, max_tokens=4)
    assert talk.content and not talk.calls
    both = [lr.ToolCall("get_weather", {"city": city}) for city in ("Oslo", "Rome")]
    examples = [("Oslo and Rome?", both)] * 3
    events = streamed(model, Turn("Oslo and Rome?", TOOLS), examples=examples, max_tokens=60)
    written = "".join(getattr(it, "name", None) or it.text for it in events[:-1])
    assert written == 'get_weather{"city": "Oslo"}get_weather{"city": "Rome"}'
    assert [type(it) for it in events].count(Call) == 2 and events[-1].reason == "tool_calls"


def test_an_output_holds_the_answer_when_no_tool_is_called(model):
    turn = Turn("Is ice cold?", TOOLS, output=lr.choice(["Yes", "No"]))
    *contents, finish = streamed(model, turn, describe=False)
    assert "".join(it.text for it in contents) in ("Yes", "No") and finish.reason == "stop"


@pytest.mark.filterwarnings("ignore:Ollama will not enforce x-quote")
def test_source_context_and_retries_take_effect(model):
    seen = []

    def second_time(word, info):
        seen.append(info.context)
        assert len(seen) > 1, "try again"
        return word

    def note(word: Annotated[lr.Quote, AfterValidator(second_time)]): ...

    options = {"source": "red", "context": "mine", "retries": 1, "parallel_tool_calls": False}
    if isinstance(model, lr.Ollama):  # It enforces no quote, so the prompt must do.
        options["examples"] = [("red", lr.ToolCall("note", {"word": "red"}))] * 2
        seen.append("skip")
    (call,) = model.chat("red", tools=[note], tool_choice="required", **options).calls
    assert (call.arguments["word"], call.arguments["word"].end, seen[-1]) == ("red", 3, "mine")


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"tool_choice": "required"}, ValueError, "at least one tool"),
        ({"tools": get_weather}, TypeError, "list of tools"),
        ({"parallel_tool_calls": "no"}, TypeError, "parallel_tool_calls"),
        ({"output": {"type": "object"}}, TypeError, "json_schema"),
        ({"stop": "x"}, TypeError, "unknown option 'stop'"),
        ({"examples": [("Hi", lr.ToolCall("wave", {}))]}, ValueError, r"examples\[0\].*'wave'"),
    ],
)
def test_wrong_arguments_are_named(llm, options, error, words):
    with pytest.raises(error, match=words):
        lr.LlamaCpp(llm).chat(QUESTION, **options)
