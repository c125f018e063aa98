"""A back end whose model writes given texts, for what a real model will not write on demand."""

from functools import partial

from llamarail._backends.base import Backend
from llamarail._chat.template import RenderedChat
from llamarail._tasks.flows import Run
from llamarail._tasks.runtime import Runtime
from llamarail._tasks.transcript import Ending, Piece


class Scripted(Backend):
    """Each reply is a text, which the request's masks must allow, or a list of `Piece`s."""

    def __init__(self, *replies):
        super().__init__(_ScriptedRuntime(self._write))
        self.replies, self.requests = list(replies), []

    def _write(self, request, *, is_streamed):
        self.requests.append(request)
        reply = self.replies.pop(0)
        pieces = [Piece(it, probability=1.0) for it in reply] if isinstance(reply, str) else reply
        text = "".join(piece.text for piece in pieces)
        assert request.writable.matches(text), f"the masks refuse {text}"
        yield from pieces
        yield Ending("stop", 0, len(pieces))


class _ScriptedRuntime(Runtime):
    name = "Scripted"

    def __init__(self, write):
        self._write = write

    def write(self, request, *, is_streamed):
        return self._write(request, is_streamed=is_streamed)

    async def awrite(self, request, *, is_streamed):
        for event in self.write(request, is_streamed=is_streamed):
            yield event

    def run_together(self, flows):
        write = partial(self.write, is_streamed=False)
        for flow in flows:
            yield Run(flow).finish(write, self.run_together).outcome

    def width(self):
        return 1

    def identity(self):
        return ["scripted"]

    def render(self, request):
        text = "\n".join(it["content"] for it in request.messages)
        return RenderedChat([text + request.frame.prefill])

    def why_blind(self):
        return None

    def close(self):
        pass


def writable(prompt, output, **options):
    """All that a model may write for a prompt."""
    return Scripted()._request(prompt, output, options).writable
