"""Runs a chat template in the dialect of Jinja that Transformers defines."""

import json
from collections.abc import Sequence
from copy import deepcopy
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, NoReturn

from jinja2 import Template, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

from llamarail._chat.family import PROBES, Family, Probe, learn_family
from llamarail._chat.flow import Flow
from llamarail._chat.messages import Message
from llamarail._chat.rewrites import DATA_REWRITES, REWRITES
from llamarail._chat.template import ChatTemplate, Inputs, TemplateError

# For a model that has no template. llama-server falls back on the same format.
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class JinjaTemplate(ChatTemplate):
    """A template whose source is at hand."""

    _rewrites = (*REWRITES, *DATA_REWRITES)

    def __init__(self, source: str, *, bos: str = "", eos: str = "") -> None:
        super().__init__()
        self._source = source
        self._variables: dict[str, Any] = {"bos_token": bos, "eos_token": eos}
        self._variables |= dict.fromkeys(("tools", "tool_choice", "functions", "function_call"))
        if not self._rendered(PROBES["prompt"]):  # One for tool use may insist on a list of tools.
            self._variables |= {"tools": [], "functions": ""}
        rendered = {name: self._rendered(probe) for name, probe in PROBES.items()}
        self.family = learn_family(rendered, source)

    def with_tools(self, messages: list[Message], tools: Sequence[Any]) -> str:
        """A made-up chat as it stands, or "" if the template refuses it."""
        return self._rendered(Probe(messages, thinks=False), tools)

    def _apply(self, messages: list[Message], inputs: Inputs) -> Flow[str]:
        yield from ()
        return self._render(messages, inputs, add_generation_prompt=True)

    def _learn(self) -> Flow[Family]:
        yield from ()
        return self.family

    def _rendered(self, probe: Probe, tools: Sequence[Any] = ()) -> str:
        messages, thinks, add_generation_prompt = probe
        try:
            return self._render(messages, Inputs(thinks, tools), add_generation_prompt)
        except TemplateError:
            return ""

    def _render(self, messages: list[Message], inputs: Inputs, add_generation_prompt: bool) -> str:
        switch = {} if inputs.thinks is None else {"enable_thinking": inputs.thinks}
        variables = self._variables | ({"tools": inputs.tools} if inputs.tools else {})
        try:
            # Some templates keep lists of their own, and so any may change what it is given.
            given = deepcopy({**inputs.variables, "messages": messages, **switch, **variables})
            template = _compile(self._source)
            today = {"datetime": _now("%b %d %Y"), "date_string": _now("%d %b %Y")}
            return template.render(today | given, add_generation_prompt=add_generation_prompt)
        except Exception as error:  # A template is a program, and may raise anything.
            raise TemplateError(f"the chat template failed: {error}") from error


class _Generation(Extension):
    """`{% generation %}` marks text for training, and changes nothing."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it so)

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


@lru_cache(maxsize=8)
def _compile(source: str) -> Template:
    environment = SandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
    )
    # Jinja's own filter sorts the keys and escapes for HTML.
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    return environment.from_string(source, {"raise_exception": _refuse, "strftime_now": _now})


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)


def _now(layout: str) -> str:
    return datetime.now().strftime(layout)
