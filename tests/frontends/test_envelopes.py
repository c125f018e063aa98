"""One tool and one schema, in the envelope of each API."""

import json
import pickle

import pytest
from openai.types.chat import ChatCompletionFunctionTool
from openai.types.responses import FunctionTool, WebSearchTool
from openai.types.shared import ResponseFormatJSONSchema
from pydantic import BaseModel

import llamarail as lr
from llamarail._cli import main
from llamarail._openai.response_format import response_constraint
from llamarail._tasks.turn import Turn, reply_format
from tests.support.warned import ours

pytestmark = pytest.mark.filterwarnings("error::llamarail.LlamarailWarning")

FIELDS = {"type": "object", "properties": {"isbn": {"type": "string"}}}
BOOK = {**FIELDS, "required": ["isbn"]}
ABOUT = {"name": "lend", "description": "Lend a book."}
LEND = {**ABOUT, "parameters": BOOK}
PING = {"name": "ping"}
GEMINI_BOOK = {"type": "OBJECT", "properties": {"isbn": {"type": "STRING"}}, "required": ["isbn"]}
BEDROCK_LEND = {"toolSpec": {**ABOUT, "inputSchema": {"json": BOOK}}}

TOOLS = [
    LEND,
    {"type": "function", "function": LEND},
    {"type": "function", **LEND, "strict": True},
    {**ABOUT, "input_schema": BOOK, "cache_control": {"type": "ephemeral"}},
    {"type": "custom", **ABOUT, "input_schema": BOOK},
    {**ABOUT, "inputSchema": BOOK, "outputSchema": FIELDS, "annotations": {"title": "Lend"}},
    {**ABOUT, "inputSchema": json.dumps(BOOK)},
    {**ABOUT, "parameters": GEMINI_BOOK},
    {**ABOUT, "parameters": None, "parametersJsonSchema": BOOK},
    {"function_declarations": [LEND]},
    BEDROCK_LEND,
    {**ABOUT, "parameters": FIELDS, "required": ["isbn"]},
    {"type": "function", "function": {**ABOUT, "parameters": FIELDS}, "required": ["isbn"]},
    ChatCompletionFunctionTool(type="function", function=LEND),
    FunctionTool(type="function", strict=None, **LEND),
]
LISTS = [
    {"tools": [LEND], "nextCursor": "2"},
    {"jsonrpc": "2.0", "id": 1, "result": {"tools": [LEND]}},
    {"functionDeclarations": [LEND]},
    {"config": {"tools": [{"functionDeclarations": [LEND]}]}},
    {"toolConfig": {"tools": [BEDROCK_LEND, {"cachePoint": {"type": "default"}}]}},
    {"model": "m", "functions": [LEND]},
]
FORMATS = [
    {"type": "json_schema", "json_schema": {"name": "n", "schema": BOOK}},
    {"type": "json_schema", "json_schema": BOOK},
    {"text": {"format": {"type": "json_schema", "name": "n", "schema": BOOK}}},
    {"output_config": {"format": {"type": "json_schema", "schema": BOOK}}},
    {"generationConfig": {"responseMimeType": "application/json", "responseSchema": GEMINI_BOOK}},
    {"response_json_schema": BOOK},
    {
        "outputConfig": {
            "textFormat": {
                "type": "json_schema",
                "structure": {"jsonSchema": {"name": "n", "schema": json.dumps(BOOK)}},
            }
        }
    },
    {"format": BOOK},
    {"model": "m", "messages": [], "format": BOOK},
    ResponseFormatJSONSchema(type="json_schema", json_schema={"name": "n", "schema": BOOK}),
]


def takes_only_a_book(constraint, around="{}"):
    texts = ['{"isbn": "1"}', "{}", '{"isbn": 1}', '"text"']
    return [text for text in texts if constraint.matches(around.replace("{}", text))] == texts[:1]


@pytest.mark.parametrize("options", [*([tool] for tool in TOOLS), *LISTS])
def test_every_envelope_gives_the_same_tool(options):
    constraint = pickle.loads(pickle.dumps(lr.tools(options)))
    reply = reply_format(Turn("", options, "required"))
    described = {constraint: constraint._compiled.describe(), reply.whole: reply.describe()}
    for calls, description in described.items():
        assert takes_only_a_book(calls, '{"name": "lend", "arguments": {}}')
        assert json.loads(description.splitlines()[1]) == LEND


@pytest.mark.parametrize("envelope", [*TOOLS, *LISTS, *FORMATS])
def test_every_envelope_gives_the_same_schema(envelope):
    assert takes_only_a_book(lr.json_schema(envelope))


@pytest.mark.parametrize("envelope", [*FORMATS, BOOK, GEMINI_BOOK])
def test_every_response_format_constrains_a_reply(envelope):
    assert takes_only_a_book(response_constraint(envelope))


@pytest.mark.parametrize(
    "envelope", [{"type": "text"}, {"format": {"type": "text"}}, {"responseMimeType": "text/plain"}]
)
def test_a_text_format_leaves_a_reply_free_and_is_no_schema(envelope):
    assert response_constraint(envelope) is None
    with pytest.raises(lr.ConstraintError, match="no schema"):
        lr.json_schema(envelope)


def test_an_envelopes_description_reaches_the_model():
    assert "Lend a book." in lr.json_schema(LEND)._compiled.describe()


def test_the_command_line_reads_envelopes(tmp_path, capsys):
    path = tmp_path / "tool.json"
    path.write_text(json.dumps({"toolConfig": {"tools": [BEDROCK_LEND]}}))
    statuses = [main(["check", text, "--schema", str(path)]) for text in ('{"isbn": "1"}', "{}")]
    assert statuses == [0, 1]
    path.write_text(json.dumps({"tools": [LEND, PING]}))
    assert main(["check", "{}", "--schema", str(path)]) == 2
    assert "list of 2 tools" in capsys.readouterr().err


@pytest.mark.parametrize("parameters", [None, {}, [], "{}", {"type": "dict", "properties": []}])
def test_a_tool_without_arguments(parameters):
    constraint = lr.tools([{**PING, "parameters": parameters}])
    assert constraint.matches('{"name": "ping", "arguments": {}}')
    assert not constraint.matches('{"name": "ping", "arguments": {"a": 1}}')


@pytest.mark.parametrize(
    ("tool", "words"),
    [
        ({"type": "file_search", "vector_store_ids": ["1"]}, "'file_search' is built in"),
        (WebSearchTool(type="web_search"), "'web_search' is built in"),
        ({"type": "bash_20250124", "name": "bash"}, "'bash' is built in"),
        ({"type": "custom", "name": "sql", "format": {"type": "json"}}, "'sql' needs .lark. or"),
        ({"googleSearch": {}}, "'googleSearch' is built in"),
        ({"function_declarations": [PING], "code_execution": {}}, "'code_execution' is built in"),
        ({"systemTool": {"name": "nova_grounding"}}, "'nova_grounding' is built in"),
        ({"name": "f", "args_schema": BOOK}, "'f' has its arguments under 'args_schema'"),
        ({"name": "f", **BOOK}, "'f' has its arguments under 'properties'"),
        ({"name": "f", "inputSchema": "{isbn}"}, "tool 'f'.* not valid JSON"),
    ],
)
def test_a_tool_with_no_schema_to_enforce_is_refused_by_name(tool, words):
    with pytest.raises(lr.ConstraintError, match=words):
        lr.tools([LEND, tool])


def test_a_mistake_names_the_tool():
    with pytest.raises(lr.ConstraintError, match=r"tool 'f'.*'isbn'"):
        lr.tools([LEND, {"name": "f", "parameters": BOOK["properties"]}])
    with pytest.warns(lr.LlamarailWarning, match="in tool 'f', .*'isbn'") as caught:
        lr.tools([{"name": "f", "parameters": {"properties": {"book": BOOK["properties"]}}}])
    assert ours(caught)[0].filename == __file__


class Verdict(BaseModel):
    ok: bool


def test_an_instance_of_the_users_model_is_no_schema():
    with pytest.raises(TypeError, match="not Verdict"):
        lr.json_schema(Verdict(ok=True))


@pytest.mark.parametrize("envelope", [Verdict, {"response_schema": Verdict}])
def test_a_class_as_the_response_format(envelope):
    assert response_constraint(envelope).parse('{"ok": true}') == Verdict(ok=True)


BOTH = ("lend", "ping")
NAMED = {"type": "function", "function": PING}


@pytest.mark.parametrize(
    ("choice", "names", "may_talk"),
    [
        ("any", BOTH, False),
        ({"type": "any"}, BOTH, False),
        ({"any": {}}, BOTH, False),
        ({"mode": "required"}, BOTH, False),
        ({"type": "auto"}, BOTH, True),
        ({"auto": {}}, BOTH, True),
        ({"type": "none"}, (), True),
        ({"functionCallingConfig": {"mode": "NONE"}}, (), True),
        (NAMED, ("ping",), False),
        ({"type": "function", **PING}, ("ping",), False),
        ({"type": "tool", **PING}, ("ping",), False),
        ({"tool": PING}, ("ping",), False),
        (
            {"function_calling_config": {"mode": "ANY", "allowed_function_names": ["ping"]}},
            ("ping",),
            False,
        ),
        ({"type": "allowed_tools", "mode": "auto", "tools": [PING]}, ("ping",), True),
        (
            {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [NAMED]}},
            ("ping",),
            False,
        ),
    ],
)
def test_tool_choices(choice, names, may_talk):
    beside = reply_format(Turn("", {"tools": [LEND, PING], "toolChoice": choice}))
    for reply in (reply_format(Turn("", [LEND, PING], choice)), beside):
        assert tuple(reply.tools) == names
        assert reply.whole.matches("Hello") == may_talk


@pytest.mark.parametrize("choice", ["always", {"type": "web_search"}, {"tool": {"name": "x"}}, 3])
def test_a_wrong_tool_choice_is_named(choice):
    with pytest.raises(ValueError, match="tool_choice"):
        reply_format(Turn("", [LEND], choice))


def test_a_choice_of_no_tool_is_named_as_the_cause():
    with pytest.raises(lr.ConstraintError, match='tool_choice is "none"'):
        lr.tools({"tools": [{"name": "f", "parameters": {}}], "tool_choice": "none"})


def test_a_function_that_is_only_a_name_is_refused():
    with pytest.raises(TypeError, match='tool 1 needs a dict as its "function"'):
        lr.tools([LEND, {"type": "function", "function": "ping"}])


@pytest.mark.parametrize(
    "envelope", [{"type": "json_schema"}, {"type": "json_object", "schema": 3}]
)
def test_a_format_that_promises_a_schema_must_have_one(envelope):
    with pytest.raises(ValueError, match='has no schema: put it under "schema"'):
        response_constraint(envelope)
