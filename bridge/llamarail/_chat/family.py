"""Learns where a family of models starts its answer, and how it marks its thoughts.

A template shows both when it renders a made-up reply. gpt-oss's prompt ends in `assistant`, and its
replies go on with `<|channel|>final<|message|>`, so that is the prefix of an answer.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from llamarail._chat.messages import REASONING_KEYS, Message, call_id
from llamarail._decode.thinking import ThinkingMarkers

_QUESTION, _THOUGHTS, _ANSWER = "question0label", "thoughts0label", "answer0label"
_ASKED = {"role": "user", "content": _QUESTION}
_MARKER = re.compile(r"<[^<>]+>|\[[^\[\]]+\]")

_THINK_TAGS = ThinkingMarkers.ending_with("</think>")
# For templates that name their markers, but render no thoughts that a probe could hand them.
_KNOWN = (
    ThinkingMarkers("<|inner_prefix|>", "<|inner_suffix|>", "<|inner_suffix|>"),  # Apertus
    ThinkingMarkers("[THINK]", "[/THINK]", "[/THINK]"),  # Magistral, and Ministral on Ollama
)


class Probe(NamedTuple):
    messages: list[Message]
    thinks: bool
    # Whether to render the start of the next turn after the messages.
    add_generation_prompt: bool = False


def _reply(*, thinks: bool, **fields: Any) -> Probe:
    reply = {"role": "assistant", "content": _ANSWER, **fields}
    return Probe([_ASKED, reply], thinks)


_WITH_THOUGHTS = dict.fromkeys(REASONING_KEYS, _THOUGHTS)
_CALL = {"id": call_id(0), "type": "function", "function": {"name": "tool", "arguments": {}}}
_PARTS = [{"type": "thinking", "thinking": _THOUGHTS}, {"type": "text", "text": _ANSWER}]
PROBES = {
    "prompt": Probe([_ASKED], thinks=False, add_generation_prompt=True),
    "thinking prompt": Probe([_ASKED], thinks=True, add_generation_prompt=True),
    "answer": _reply(thinks=False),
    "thoughts": _reply(thinks=True, **_WITH_THOUGHTS),
    "thoughts as a part": _reply(thinks=True, content=_PARTS),
    "thoughts before a call": _reply(thinks=True, content="", tool_calls=[_CALL], **_WITH_THOUGHTS),
}


@dataclass(frozen=True)
class Family:
    # What stands between a prompt that leaves no thoughts open and the answer.
    answer_prefix: str = ""
    # None if the template shows no way of thinking.
    thinking: ThinkingMarkers | None = None

    @property
    def thinking_markers(self) -> list[str]:
        """The markers round thoughts, at which a template may cut a message short."""
        thinking = self.thinking
        return _MARKER.findall(thinking.opening + thinking.end) if thinking else []

    def markers_for(self, thinking_end: str | None) -> ThinkingMarkers:
        """The family's own, unless the caller names another end."""
        own = self.thinking or _THINK_TAGS
        return own if thinking_end in (None, own.end) else ThinkingMarkers.ending_with(thinking_end)

    def without_answer_opening(self, answer_opening: str) -> Self:
        """Ends the prompt early, so that the model can start an answer's header or a call's."""
        thinking = self.thinking and replace(
            self.thinking, closing=self.thinking.closing.removesuffix(answer_opening)
        )
        prefix = self.answer_prefix.removesuffix(answer_opening)
        return replace(self, answer_prefix=prefix, thinking=thinking)

    def before_answer(self, prompt: str, markers: ThinkingMarkers) -> str:
        """A rendered chat, taken on to where the answer starts."""
        for thinking in (markers, self.markers_for(None)):
            if thinking.is_open(prompt):
                return prompt + thinking.closing
        return prompt + self.answer_prefix

    def before_thoughts(self, prompt: str) -> str:
        """A rendered chat, taken on to where the thoughts start."""
        if self.thinking is None:
            return prompt
        # A template that ignores `enable_thinking` may have closed the block, so reopen it.
        if prompt.rstrip().endswith(self.thinking.end):
            prompt = prompt.rstrip().removesuffix(self.thinking.end)
        return prompt if self.thinking.is_open(prompt) else prompt + self.thinking.opening


def learn_family(rendered: Mapping[str, str], source: str) -> Family:
    """`rendered` has the text of each of the `PROBES`, or "" where the template refused it."""
    tails = {name: text.partition(_QUESTION)[2] for name, text in rendered.items()}
    prefix = _answer_prefix(tails)
    thinking = (
        _from_thoughts(tails, prefix) or _from_empty_block(tails, prefix) or _from_open_block(tails)
    )
    evidence = "".join([source, *rendered.values()])
    known = (it for it in (*_KNOWN, _THINK_TAGS) if it.opening in evidence)
    return Family(prefix, thinking or next(known, None))


def _answer_prefix(tails: Mapping[str, str]) -> str:
    before, found, _ = tails["answer"].partition(_ANSWER)
    # Without thinking a prompt may end in an empty block, which a rendered reply leaves out.
    for prompt in (tails["prompt"], tails["thinking prompt"]):
        if found and prompt and before.startswith(prompt):
            prefix = before.removeprefix(prompt)
            return "" if prefix.strip() and tails["prompt"].endswith(prefix) else prefix
    return ""


def _from_thoughts(tails: Mapping[str, str], answer_prefix: str) -> ThinkingMarkers | None:
    """The markers round the thoughts of a made-up reply."""
    for name in ("thoughts", "thoughts as a part", "thoughts before a call"):
        before, found, after = tails[name].partition(_THOUGHTS)
        closing, has_answer, _ = after.partition(_ANSWER)
        end = _MARKER.search(closing)
        # A template that takes no parts may print the whole list.
        if not found or not end or re.search("['\"]text['\"]", closing):
            continue
        if not has_answer:
            closing = closing[: end.end()] + answer_prefix
        return ThinkingMarkers(_opening(before, tails["thinking prompt"]), end[0], closing)
    return None


def _opening(before_thoughts: str, prompt: str) -> str:
    """What a reply adds to the prompt before its thoughts, or else how the prompt opens them."""
    if before_thoughts.startswith(prompt) and (added := before_thoughts[len(prompt) :]).strip():
        return added
    words = prompt.removeprefix(before_thoughts)  # Such as "Here are my reasoning steps:".
    return words if words.strip() and not _MARKER.search(words) else _last_marker(before_thoughts)


def _from_empty_block(tails: Mapping[str, str], answer_prefix: str) -> ThinkingMarkers | None:
    """The markers of the empty block with which a template switches thinking off."""
    prompt, thinking_prompt = tails["prompt"], tails["thinking prompt"]
    block = prompt.removeprefix(thinking_prompt)
    closing = _last_marker(block)
    if block == prompt or not _MARKER.fullmatch(end := closing.strip()):
        return None
    opening = block.removesuffix(closing)
    opening = opening if opening.strip() else _last_marker(thinking_prompt)
    # An empty block lacks the newlines that stand round real thoughts.
    if end == _THINK_TAGS.end and opening.endswith("\n"):
        return replace(_THINK_TAGS, opening="<think>\n")
    return ThinkingMarkers(opening, end, closing + answer_prefix)


def _from_open_block(tails: Mapping[str, str]) -> ThinkingMarkers | None:
    """The markers of a block, such as `<reasoning>`, that the prompt opens and no reply shows."""
    opening = _last_marker(tails["thinking prompt"])
    tag = re.fullmatch(r"([<\[]\|?)([\w:]*(?:think|thought|reason)\w*\|?[>\]])\s*", opening, re.I)
    return tag and replace(ThinkingMarkers.ending_with(f"{tag[1]}/{tag[2]}"), opening=opening)


def _last_marker(text: str) -> str:
    """The end of a text, from its last marker on."""
    starts = [marker.start() for marker in _MARKER.finditer(text)]
    return text[starts[-1] :] if starts else ""
