"""Turns a job's tokens into whole characters, for the caller who waits for them."""

import codecs
from collections.abc import Iterator

from llamarail._backends.llama.job import WritingJob
from llamarail._decode.sequence import Step
from llamarail._decode.thinking import ThinkingMarkers, ThoughtFilter
from llamarail._errors import BackendError
from llamarail._tasks.request import Request
from llamarail._tasks.transcript import Ending, Piece

_new_decoder = codecs.getincrementaldecoder("utf-8")


class Reader:
    def __init__(self, request: Request, job: WritingJob, thinking: ThinkingMarkers | None) -> None:
        self.request = request
        self.job = job
        self.has_ended = False
        self._thoughts = thinking and ThoughtFilter(thinking)
        # Thoughts are free bytes, and a budget may cut them inside a character.
        self._thought_decoder, self._answer_decoder = (
            _new_decoder("ignore"),
            _new_decoder("replace"),
        )

    def events(self) -> Iterator[Piece | Ending]:
        """The text of the steps so far, and then the ending if there is one."""
        return (event for event in self.steps_and_events() if not isinstance(event, Step))

    def steps_and_events(self) -> Iterator[Step | Piece | Ending]:
        job, sequence = self.job, self.job.sequence
        was_over = job.is_over  # Another thread may add the last steps while these are read.
        while sequence.steps:
            yield (step := sequence.steps.popleft())
            if not step.is_thought:
                text = self._answer_decoder.decode(step.piece)
                yield Piece(
                    text,
                    probability=step.probability,
                    rivals=step.rivals,
                    features=step.features,
                    prompt_tokens=len(job.prompt),
                )
            elif self._thoughts and not self._thoughts.is_over:
                text = self._thoughts.add(self._thought_decoder.decode(step.piece))
                yield Piece(text, is_thought=True)
        if was_over:
            self.has_ended = True
            if sequence.reason is None:
                raise job.error or BackendError("the generation was cancelled")
            yield Ending(sequence.reason, len(job.prompt), sequence.spent, sequence.cycle)
