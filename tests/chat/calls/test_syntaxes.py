"""Each family's own syntax, with its real chat template as the judge."""

import json
import random
import re
from functools import cache
from typing import Literal

import jsonschema
import pytest

import llamarail as lr
from llamarail._chat.calls.support import tool_support
from llamarail._chat.flow import result_of
from llamarail._chat.jinja import JinjaTemplate
from llamarail._chat.markers import CUT, MarkerEscaper
from llamarail._chat.messages import call_id
from llamarail._chat.rewrites import DATA_REWRITES, forms
from llamarail._engine.closing import Closer
from llamarail._frontends.tool_call import in_message
from llamarail._tasks.turn import Turn, reply_format
from tests.support.templates import NAMES, source_of

FAMILIES = [
    *("Hermes-3-Llama-3.1-8B-tool_use", "Qwen2.5-7B-Instruct", "Qwen3-0.6B", "Qwen3-Coder"),
    *("Qwen3.5-4B", "Llama-3.1-8B-Instruct", "Mistral-Nemo-Instruct-2407", "Devstral-Small-2507"),
    *("Mistral-Small-3.2-24B-Instruct-2506", "gpt-oss-120b", "gemma-4-31B-it", "GLM-4.6"),
    *("GLM-4.7-Flash", "DeepSeek-V3.1", "DeepSeek-V3.2", "DeepSeek-V4"),
]
# The tokens that end a generation in these families' vocabularies.
END = re.compile(
    r"</s>|<\|(im_end|ifm\|im_end|eot_id|eom_id|eot|call|calls|return|END_OF_TURN_TOKEN|end_of_text"
    r"|role_end|message_sep|end_of_msg|content_model_end_sampling)\|>|<\|tool_response>|\[e~\["
    r"|<｜(end▁of▁sentence|hy_eos:opensource)｜>|</assistant>|<SPECIAL_12>|<end_of_sentence>|<sep>"
)
SPECIAL = re.compile(r"<[|｜][^<>\s]+>|<\w+\|>|\[[A-Z_]{4,}\]|</?(tool_call|arg_key|arg_value)>")

PLACE = {
    "type": "object",
    "properties": {"town": {"type": "string"}, "Floor": {"type": ["integer", "null"]}},
    "required": ["town"],
}
PROPERTIES = {
    "text": {"type": "string"},
    "count": {"type": "integer", "minimum": 3, "maximum": 40, "multipleOf": 3},
    "code": {"type": "string", "pattern": '^[a-z<"]{2}-[0-9]$'},
    "day": {"type": "string", "format": "date"},
    "mood": {"enum": ["so so", 'say "hi"', 7]},
    "title": {"type": "string", "minLength": 1, "maxLength": 6},
    "urgent": {"type": "boolean"},
    "ratio": {"type": ["number", "null"]},
    "stops": {"type": "array", "items": {"$ref": "#/$defs/Place"}, "maxItems": 2},
    "scores": {"type": "object", "additionalProperties": {"type": "boolean"}},
}
SCHEMAS = {
    "plan.trip": {
        "type": "object",
        "properties": {key: it | {"description": key} for key, it in PROPERTIES.items()},
        "required": ["text", "count"],
        "$defs": {"Place": PLACE},
    },
    "plan": {"type": "object", "properties": {}, "additionalProperties": False},
}
TOOLS = [{"name": name, "description": "Plan.", "parameters": it} for name, it in SCHEMAS.items()]
QUESTION = {"role": "user", "content": "What now?"}


class Model:
    """A template, and a vocabulary of the bytes and the template's special tokens."""

    def __init__(self, source):
        self.template = JinjaTemplate(source, bos="<s>", eos="</s>")
        self.markers = sorted({it[0] for it in SPECIAL.finditer(source)})
        ends = {"</s>", *(it[0] for it in END.finditer(source + self._sample()))}
        self.spellings = [*(bytes([it]) for it in range(256))]
        self.spellings += map(str.encode, sorted({*self.markers, *ends}))
        self.special = {it.decode(): n for n, it in enumerate(self.spellings) if n > 255}
        pieces = self.spellings[:256] + [b""] * len(self.special)
        self.vocab = lr.Vocabulary(pieces, map(self.special.get, ends))
        self.support = tool_support(
            self.template.with_tools, self.template.family, self.special, ends
        )
        self.escaper = MarkerEscaper(self.special)

    def _sample(self):
        """Some templates put their markers together from parts."""
        return self.template.with_tools([QUESTION, message_of([], "So."), QUESTION], [])

    def reply(self, **turn):
        return reply_format(Turn("", **{"tools": TOOLS} | turn), lambda: self.support)

    def written(self, reply, message):
        """What the template adds to our prompt for a message, with cuts in that one's markers."""
        offer = reply.offer
        prompt = result_of(
            self.template.render([QUESTION], self.escaper, thinks=False, offer=offer)
        )
        chats = forms([QUESTION, self.escaper(message)], DATA_REWRITES)
        texts = (self.template.with_tools(chat, offer.definitions) for _, chat in chats)
        whole = next(filter(None, texts)).partition(QUESTION["content"])[2]
        expected = self._without_thoughts(prompt.text.partition(QUESTION["content"])[2])
        places = range(min(len(whole), 300), -1, -1)
        start = next(it for it in places if self._without_thoughts(whole[:it]) == expected)
        start = len(whole[:start].rstrip(" "))
        return END.split(whole[start:])[0]

    def _without_thoughts(self, text):
        """Templates put an empty block of thoughts in a prompt, in a reply, or in both."""
        thinking = self.template.family.thinking
        for marker in (thinking.opening.strip(), thinking.end) if thinking else ():
            text = text.replace(marker, "")
        return "".join(text.split())

    def accepts(self, reply, text):
        matcher, tokens = reply.whole.matcher(self.vocab), []
        for piece in re.split(f"({'|'.join(map(re.escape, self.special))})", text):
            is_token = piece in self.special
            tokens += [self.special[piece]] if is_token else piece.replace(CUT, "").encode()
        tokens.append(self.vocab.eos_ids[0])
        return all(it in matcher.allowed_tokens() and matcher.accept_token(it) for it in tokens)

    def walk(self, reply, rng):
        matcher, tokens = reply.whole.matcher(self.vocab), []
        for _ in range(rng.randrange(400)):
            allowed = matcher.allowed_tokens()
            # Most tokens would only go on with the first string.
            closers = [it for it in allowed if it > 255 or it in b'"<\n/,']
            tokens.append(rng.choice(closers if closers and rng.random() < 0.4 else allowed))
            assert matcher.accept_token(tokens[-1])
            if rng.random() < 0.1:
                for token in list(Closer(matcher)._plan())[: rng.randrange(16)]:
                    tokens.append(token)
                    assert matcher.accept_token(token)
            if matcher.is_finished:
                break
        tokens += Closer(matcher)._plan()
        return b"".join(
            self.spellings[it] for it in tokens if it not in self.vocab.eos_ids
        ).decode()


_model_of_source = cache(Model)


def model_of(name):
    """A template may go by the end of its name too, and is still learned only once."""
    return _model_of_source(source_of(name))


def random_call(rng, strings):
    def text():
        return "".join(rng.choices(strings, k=3))

    values = {
        "text": text(),
        "count": rng.randrange(3, 40, 3),
        "code": rng.choice(['a"-1', "<b-2"]),
        "day": "2024-02-29",
        "mood": rng.choice(PROPERTIES["mood"]["enum"]),
        "title": rng.choice(["7", "null", "é\\\n😀"]),
        "urgent": rng.random() < 0.5,
        "ratio": rng.choice([None, -0.25, 12]),
        "stops": [{"town": text(), "Floor": rng.choice([None, 2])}, {"town": ""}][
            : rng.randrange(3)
        ],
        "scores": {"New York": True, "x": False},
    }
    chosen = {
        key: it for key, it in values.items() if key in ("text", "count") or rng.random() < 0.6
    }
    return ("plan", {}) if rng.random() < 0.2 else ("plan.trip", chosen)


def message_of(calls, content=""):
    functions = ({"name": name, "arguments": arguments} for name, arguments in calls)
    listed = [
        {"id": call_id(n), "type": "function", "function": it} for n, it in enumerate(functions)
    ]
    return {"role": "assistant", "content": content} | ({"tool_calls": listed} if calls else {})


def own_syntax(name):
    model = model_of(name)
    if model.support is None:
        pytest.skip("it gets the generic form")
    return model


@pytest.mark.parametrize("name", FAMILIES)
def test_the_main_families_get_their_own_syntax(name):
    assert not model_of(name).reply().toolset.is_generic


def test_most_templates_that_know_tools_get_their_own_syntax():
    source_of(FAMILIES[0])
    assert sum(not model_of(name).reply().is_generic for name in NAMES) >= 54


@pytest.mark.parametrize("name", NAMES)
def test_what_the_template_writes_is_accepted_and_read_back(name):
    model, rng = own_syntax(name), random.Random(name)
    reply, syntax = model.reply(), model.support.syntax
    closing = syntax.tags.around[0][1] if syntax.tags else "\0"
    markers = [*model.markers, *re.findall("</[^<>]+>", repr(syntax)), syntax.trigger]
    # With no escapes, no string can hold the very text that closes it.
    strings = ['a "b"', "\\n", "{é: 😀,}", "x\ny", *(it for it in markers if it != closing)]
    if name == "muse-spark":  # It changes a string that holds `<|`.
        strings = [it for it in strings if "<|" not in it]
    for _ in range(6):
        count = rng.randint(1, 3) if syntax.layouts[0].later else 1
        calls = [random_call(rng, strings) for _ in range(count)]
        text = model.written(reply, message_of(calls))
        assert model.accepts(reply, text), text
        said = reply.whole.parse(text.replace(CUT, ""))
        assert [(call.name, call.arguments) for call in said.calls] == calls


@pytest.mark.parametrize("name", NAMES)
def test_walks_through_the_masks_are_valid_calls(name):
    model, rng = own_syntax(name), random.Random(name)
    reply = model.reply(tool_choice="required")
    for _ in range(4):
        calls = reply.whole.parse(model.walk(reply, rng)).calls
        assert calls
        for call in calls:
            checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
            jsonschema.validate(call.arguments, SCHEMAS[call.name], format_checker=checker)
            assert json.loads(in_message(call)["function"]["arguments"]) == call.arguments


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(
    "wrong",
    [
        {"count": 4},
        {"code": "abc-1"},
        {"day": "2023-02-29"},
        {"title": "1234567"},
        {"more": 1},
        {"stops": [{"Floor": 1}]},
        {"scores": {"a": 1}},
        {"mood": "sad"},
    ],
)
def test_keywords_are_enforced(name, wrong):
    model = model_of(name)
    reply = model.reply(tool_choice="required")
    call = ("plan.trip", {"text": "", "count": 3} | wrong)
    assert not model.accepts(reply, model.written(reply, message_of([call])))


@pytest.mark.parametrize("name", FAMILIES)
def test_an_answer_is_content_and_streams_as_it_reads(name):
    model = model_of(name)
    call = ("plan.trip", {"text": "a", "count": 3})
    cases = [(None, "It is 3 < 4.", []), (lr.json_schema(PLACE), '{"town": "Oslo"}', [])]
    cases.append((None, "", [call]))
    if name.startswith(("Qwen", "GLM", "DeepSeek", "Devstral")):
        cases.append((None, "Let me see.", [call, call]))
    for output, content, calls in cases:
        reply = model.reply(output=output)
        text = re.sub(r"<turn\|>\n$", "", model.written(reply, message_of(calls, content)))
        assert model.accepts(reply, text), text
        said = reply.whole.parse(text)
        assert (said.content, len(said.calls)) == (content, len(calls))
        for progress in (reply.progress(text[:end]) for end in range(len(text) + 1)):
            assert content.startswith(progress.content)
            for (tool, arguments), whole in zip(progress.calls, said.calls, strict=False):
                assert tool == whole.name and whole._json.startswith(arguments)
        assert progress.content == content


@pytest.mark.parametrize("name", ["Qwen3-Coder", "gemma-4-31B-it"])
@pytest.mark.parametrize(
    "tool",
    [
        {"name": "two words"},
        {"name": "f", "parameters": {"properties": {"a:b": {}}}},
        {"name": "f", "parameters": {"properties": {"a": {}, "b": {}}, "minProperties": 1}},
        {"name": "f", "parameters": {"properties": {"a": {"type": "string", "x-quote": True}}}},
        {"name": "f", "parameters": {"properties": {"a": {"const": '\n</parameter><|"|>'}}}},
    ],
)
def test_what_a_syntax_cannot_say_takes_the_generic_form(name, tool):
    assert model_of(name).reply(tools=[tool]).toolset.is_generic


def tag(note: str, labels: set[str]): ...


@pytest.mark.parametrize("name", ["Qwen3-0.6B", "Qwen3-Coder", "GLM-4.6", "gemma-4-31B-it"])
def test_items_stay_distinct_in_every_syntax(name):
    model, rng = model_of(name), random.Random(name)
    items = {"type": "array", "items": {"pattern": "^[a<]+$", "type": "string"}, "minItems": 3}
    properties = {"note": {"type": "string"}, "labels": items | {"uniqueItems": True}}
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    for tool in ({"name": "tag", "parameters": schema}, tag):
        reply = model.reply(tools=[tool], tool_choice="required")
        for _ in range(6):
            calls = reply.whole.parse(model.walk(reply, rng)).calls
            assert calls
            for call in calls if tool is not tag else ():
                jsonschema.validate(call.arguments, schema)


def search(
    limit: int | None = None,
    level: Literal[1, 2] = 1,
    filters: dict[str, float | None] | None = None,
    anything=None,
): ...


@pytest.mark.parametrize("name", FAMILIES)
def test_templates_can_show_an_ordinary_function(name):
    assert not model_of(name).reply(tools=[search]).is_generic


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("gpt-oss-120b", "limit?: number"),
        ("Hermes-3-Llama-3.1-8B-tool_use", "limit: int"),
        ("Qwen3-0.6B", '"type": "integer", "title": "Limit", "nullable": true'),
    ],
)
def test_an_optional_argument_keeps_its_type_in_the_prompt(name, shown):
    model = model_of(name)
    definitions = model.reply(tools=[search]).offer.definitions
    assert shown in model.template.with_tools([QUESTION], definitions)


def test_without_a_marker_text_cannot_start_as_a_call_does():
    reply = reply_format(Turn("", TOOLS)).whole
    assert all(map(reply.matches, ["Hello {", "[1] says", "Try `ls`."]))
    assert not any(map(reply.matches, ['{"a": 1}', '[{"a": 1}]', "<tool_call>", "```json", " {"]))


def test_a_second_call_needs_parallel_calls():
    model = model_of("Qwen3-0.6B")
    for is_parallel in (True, False):
        options = {"tool_choice": "required", "parallel_tool_calls": is_parallel}
        own, generic = model.reply(**options), reply_format(Turn("", TOOLS, **options))
        for count, is_allowed in ((1, True), (2, is_parallel)):
            text = model.written(own, message_of([("plan", {})] * count))
            assert model.accepts(own, text) == is_allowed
        assert generic.whole.matches(json.dumps([{"name": "plan", "arguments": {}}])) == is_parallel


def test_harmony_takes_the_recipient_after_the_channel():
    model = model_of("gpt-oss-120b")
    text = "<|channel|>commentary to=functions.plan <|constrain|>json<|message|>{}"
    assert model.reply().whole.parse(text).calls == (lr.ToolCall("plan", {}),)


def test_the_branch_of_a_union_decides_a_values_type():
    def branch(kind):
        return {"properties": {"a": {"type": kind}, "b": {"const": kind}}, "required": ["a", "b"]}

    model = model_of("Qwen3-Coder")
    tool = {"name": "f", "parameters": {"oneOf": [branch("integer"), branch("string")]}}
    reply = model.reply(tools=[tool])
    for arguments in ({"a": 7, "b": "integer"}, {"a": "7", "b": "string"}):
        (call,) = reply.whole.parse(model.written(reply, message_of([("f", arguments)]))).calls
        assert call.arguments == arguments


@pytest.mark.parametrize("name", ["Qwen3-0.6B", "Qwen3-Coder", "GLM-4.6", "gemma-4-31B-it"])
def test_a_custom_tools_text_is_read_back(name):
    model, rng = model_of(name), random.Random(name)

    def reply_for(grammar):
        held = {"type": "grammar", "syntax": "lark", "definition": grammar}
        tool = {"type": "custom", "name": "run", "format": held}
        return model.reply(tools=[tool], tool_choice="required")

    reply = reply_for('start: line+\nline: "+" /.*/ "\\n"')
    assert not reply.is_generic
    nested = reply_for('start: "<" start? ">"')
    assert nested.is_generic == bool(model_of(name).support.syntax.tags)
    for each, pattern in ((reply, r"(\+.*\n)+"), (nested, "<+>+")):
        calls = [it for _ in range(4) for it in each.whole.parse(model.walk(each, rng)).calls]
        assert calls and all(re.fullmatch(pattern, it.arguments["input"]) for it in calls)
