"""Tells from the start of a free reply whether the model is calling a tool.

No `format` says "text, or else a call". So the model starts with none, and if it begins a call, it
is stopped and asked again with the format of the calls.
"""

import re

from llamarail._chat.reply import PROSE, ReplyFormat

# How far into a call, in whatever syntax, the tool's name may stand.
_BEFORE_NAME = 48


class CallDetector:
    def __init__(self, reply: ReplyFormat) -> None:
        self._reply = reply
        self._enough = _BEFORE_NAME + max(map(len, reply.tools), default=0)
        self.text = ""

    def add(self, more: str) -> str:
        """The text that is now known to be prose, which needs no second request."""
        shown = self.text if self.is_prose else ""
        self.text = (self.text + more).lstrip() if self._reply.tools else self.text + more
        return self.text[len(shown) :] if self.is_prose else ""

    @property
    def is_prose(self) -> bool:
        reply = self._reply
        return not reply.output and (not reply.tools or bool(re.match(PROSE, self.text[:2])))

    @property
    def is_call(self) -> bool:
        names = "|".join(map(re.escape, self._reply.tools))
        return not self.is_prose and bool(re.match(rf"(?s)[{{<\[`].*\b({names})\b", self.text))

    def needs_format(self) -> bool:
        """Whether enough has been seen to ask again."""
        return not self.is_prose and (self.is_call or len(self.text) > self._enough)
