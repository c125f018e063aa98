"""The markers round a reasoning model's thoughts, as text."""

import re


def opening_marker(end: str) -> str:
    """The marker that `end` closes, such as `<think>` for `</think>`, or "" if it is not known."""
    if closer := re.fullmatch(r"([<\[]\|?)/(.+)", end):
        return closer[1] + closer[2]
    if closer := re.fullmatch(r"<(\w+)\|>", end):
        return f"<|{closer[1]}>"
    return ""


def opens_block(prompt: str, end: str) -> bool:
    """Whether a rendered chat template leaves the model inside a thinking block."""
    opener = opening_marker(end)
    return bool(opener) and prompt.rstrip().endswith(opener)


def gap_after(end: str) -> str:
    """What models are trained to write between the end marker and the answer."""
    return "\n\n" if end == "</think>" else ""


def closing_text(end: str) -> str:
    """What ends a thinking block that the model has not ended itself."""
    return f"\n{end}{gap_after(end)}"


def without_thinking(prompt: str, end: str) -> str:
    """A rendered chat template, with the block shut if the template opens one regardless."""
    return prompt + closing_text(end) if opens_block(prompt, end) else prompt


class Thoughts:
    """Takes the markers out of thoughts that arrive in pieces."""

    def __init__(self, end: str) -> None:
        self.is_over = False
        self._end = end
        self._opener = opening_marker(end)
        self._held = ""

    def add(self, text: str) -> str:
        """The text that is now known to be thought. Whatever follows the end marker is dropped."""
        held = self._held + text
        if self._opener:
            start = held.lstrip()
            if self._opener.startswith(start):
                self._held = held
                return ""
            held, self._opener = start.removeprefix(self._opener), ""
        if self._end in held:
            self.is_over, self._held = True, ""
            return held[: held.index(self._end)]
        cut = next(i for i in range(len(held) + 1) if self._end.startswith(held[i:]))
        self._held = held[cut:]
        return held[:cut]

    def flush(self) -> str:
        """What was held back as the possible start of a marker, when the thoughts are cut short."""
        held, self._held = self._held, ""
        return "" if held.strip() == self._opener else held
