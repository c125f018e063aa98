"""Stop strings, for the routes that take OpenAI's requests."""

from collections.abc import Sequence

from llamarail._chat.markers import overlap_start
from llamarail._tasks.turn import Delta


class Stops:
    """Cuts content at the first stop string, and holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.has_stopped = False
        self._stops = list(filter(None, stops))
        self._held = ""

    def add(self, delta: Delta) -> list[Delta]:
        if not delta.content:
            return [*self.flush(), delta]
        text = self._held + delta.content
        found = [text.index(stop) for stop in self._stops if stop in text]
        end = min(found or [len(text), *(overlap_start(text, stop) for stop in self._stops)])
        self.has_stopped, self._held = bool(found), "" if found else text[end:]
        return [Delta(text[:end])] if end else []

    def flush(self) -> list[Delta]:
        held, self._held = self._held, ""
        return [Delta(held)] if held else []
