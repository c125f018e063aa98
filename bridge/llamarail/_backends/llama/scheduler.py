"""Runs all of a model's requests in shared steps: admit, gather, decode once, sample."""

import time
from array import array
from collections import deque
from weakref import WeakKeyDictionary

from llama_cpp import Llama

from llamarail._backends.llama.cache import (
    SPARE_PREFIXES,
    WORTH_KEEPING,
    PrefixCache,
    Slot,
    Tokens,
    distinct_length,
    next_image,
    position_after,
    shared_length,
)
from llamarail._backends.llama.job import Job
from llamarail._backends.llama.native import Chunk, Context, forget_logits, has_vision_handler
from llamarail._decode.drafts import Acceptance, StepCosts
from llamarail._decode.sequence import Logits
from llamarail._errors import BackendError, warn
from llamarail._grammar.nodes import Expr

# A request is admitted only if each running one could then still grow by so many tokens.
_HEADROOM = 32
_REMEMBERED_PROMPTS = 8

# What a job reads in one step. The chunk ends with the draft.
_Plan = tuple[Job, Chunk, list[int]]


class Scheduler:
    """One request at a time runs in the `Llama`'s own context, and several in a second one.

    A second context costs a whole cache, so it is opened only when requests overlap.
    Call `step` and `close` only inside `Access.exclusive`. `submit` is safe at any time.
    """

    def __init__(self, llm: Llama, parallel: int) -> None:
        self.parallel = parallel
        self._llm = llm
        self._input_ids = llm.input_ids
        self._cache = self._own = PrefixCache(Context.of(llm))
        self._submitted: deque[Job] = deque()
        self._waiting: list[Job] = []
        self._running: dict[Job, Slot] = {}
        self._second_context: Context | None = None
        self._acceptances: WeakKeyDictionary[Expr, Acceptance] = WeakKeyDictionary()
        self._forget()

    def submit(self, job: Job) -> None:
        self._submitted.append(job)

    def acceptance_for(self, grammar: Expr) -> Acceptance:
        if not self._llm.n_tokens:  # The next step will find the `Llama` reset.
            self._acceptances.clear()
        return self._acceptances.setdefault(grammar, Acceptance())

    @property
    def can_rewind(self) -> bool:
        return not self._own.context.is_recurrent

    def step(self) -> None:
        try:
            self._sync_from_llama()
            self._retire()
            self._admit()
            if self._running:
                self._run()
            self._retire()
        except BaseException as error:
            self._recover(error)
            if not isinstance(error, Exception):
                raise
        finally:
            self._sync_to_llama()

    def fail_all(self, message: str) -> None:
        for job in (*self._submitted, *self._waiting, *self._running):
            job.error = job.error or BackendError(message)

    def close(self) -> None:
        """Free the second context."""
        self._move_to_own_context()
        if self._second_context:
            self._second_context.close()
            self._second_context = None

    def _move_to_own_context(self) -> None:
        """Go back to the `Llama`'s own context. The running jobs start again from their tokens."""
        self._suspend_all()
        self._cache = self._own

    def _forget(self) -> None:
        """Drop the state from earlier requests, so that a seed gives the same text again."""
        self._own.forget_saved()
        self._prompts: deque[Tokens] = deque(maxlen=_REMEMBERED_PROMPTS)
        self._costs = StepCosts()

    def _sync_from_llama(self) -> None:
        """Take note if the caller has reset the `Llama` since the last step, or used it."""
        llm, (slot,) = self._llm, self._own.slots
        held = array("i", llm.input_ids[: llm.n_tokens].tobytes())
        # `load_state` replaces this array. The state may hold the same text, and another picture.
        was_loaded, self._input_ids = llm.input_ids is not self._input_ids, llm.input_ids
        if held == slot.tokens[: None if was_loaded else next_image(slot.tokens)]:
            return
        if not held:
            self._move_to_own_context()
            self._forget()
        if self._cache is self._own:
            self._suspend_all()
        slot.tokens, slot.prefix_length = held, 0
        self._own.cut(slot, 0 if has_vision_handler(llm) else len(held))

    def _sync_to_llama(self) -> None:
        """Tell the `Llama` what its context holds, so that its own calls can build on that."""
        llm, (slot,) = self._llm, self._own.slots
        llm.n_tokens = next_image(slot.tokens)
        llm.input_ids[: llm.n_tokens] = slot.tokens[: llm.n_tokens]
        if self._cache is self._own:
            forget_logits(llm)  # Its last logits may be those of a draft.

    def _retire(self) -> None:
        """Free the slots of the jobs that are over, or too far ahead of their readers."""
        for job in [job for job in self._running if not job.wants_steps]:
            self._suspend(job)
            if job.is_over:
                self._costs.refit()  # Only between requests, so that a seed repeats its steps.
        while self._submitted:
            self._waiting.append(self._submitted.popleft())
        self._waiting = [job for job in self._waiting if not job.is_over]

    def _admit(self) -> None:
        for job in [job for job in self._waiting if job.wants_steps]:
            if len(self._running) >= self.parallel or (self._running and not self._can_join(job)):
                return
            others = (*self._prompts, *(it.prompt for it in self._waiting if it is not job))
            shared = max((shared_length(job.prompt, other) for other in others), default=0)
            slot = self._cache.acquire(job.tokens, max(shared, job.prefix_length))
            self._waiting.remove(job)
            self._running[job] = slot
            if self._cache.needs_snapshots:
                job.plan_snapshots(len(slot.tokens), shared)
            if not job.was_admitted:
                job.was_admitted = True
                self._prompts.append(job.prompt)

    def _can_join(self, job: Job) -> bool:
        sequences = [job.tokens, *(other.tokens for other in self._running)]
        if distinct_length(sequences) + _HEADROOM * len(sequences) > self._cache.context.size:
            return False
        if self._cache is self._own and not self._move_to_second_context():
            return False
        # If a running job is about to read a shared prefix, wait, and then copy it from the cache.
        wanted = self._cache.cached_length(job.tokens) + WORTH_KEEPING
        for other, slot in self._running.items():
            shared = shared_length(job.tokens, other.tokens)
            if shared >= wanted and len(slot.tokens) < min(shared, len(other.prompt)):
                return False
        return True

    def _move_to_second_context(self) -> bool:
        """Move to a context of several sequences. The running job is admitted to it again."""
        if not self._own.slots[0].tokens:  # A reset of an empty `Llama` could not be seen.
            return False
        self._second_context = self._second_context or Context.beside(
            self._llm, self.parallel + SPARE_PREFIXES
        )
        if self._second_context is None:
            self.parallel = 1
            warn("there is no memory for a second cache, so requests will take turns")
            return False
        (job,) = self._running
        self._suspend(job)
        self._second_context.clear()
        self._cache = PrefixCache(self._second_context)
        self._cache.take_over(self._own)
        self._waiting.remove(job)
        self._running[job] = self._cache.acquire(job.tokens, self._own.slots[0].prefix_length)
        return True

    def _run(self) -> None:
        self._read_a_tile()
        while True:
            if not (plans := self._gather()):
                return
            start = time.perf_counter()
            logits = self._cache.context.decode([chunk for _, chunk, _ in plans])
            if logits is not None:
                break
            self._make_room()
        self._costs.record(sum(len(it.tokens) for _, it, _ in plans), time.perf_counter() - start)
        for job, chunk, _ in plans:
            self._running[job].tokens.extend(chunk.tokens)
        for (job, _, draft), rows in zip(plans, logits, strict=True):
            self._sample(job, draft, rows)

    def _read_a_tile(self) -> None:
        """One in each step, as it takes long. The jobs that are writing then go on meanwhile."""
        waiting = (job for job, slot in self._running.items() if job.tokens[len(slot.tokens)] < 0)
        if (job := next(waiting, None)) is None:
            return
        slot = self._running[job]
        start, size = len(slot.tokens), None
        with job.recording_errors():
            position = position_after(job.tokens, start)
            size = job.tiles[job.tokens[start]].read_into(self._cache.context, slot.id, position)
        if size:
            slot.tokens.extend(job.tokens[start : start + size])
            self._sample(job, [], [])
            return
        self._cache.cut(slot, start)
        if job.error:
            self._suspend(job)
        else:
            self._make_room()

    def _gather(self) -> list[_Plan]:
        """Jobs that are writing go first, and prompts get what is left of the batch."""
        context, running = self._cache.context, self._running
        unread = {job: len(job.tokens) - len(slot.tokens) for job, slot in running.items()}
        draft_cost = self._costs.of_draft(len(running), sum(unread.values()))
        plans, room = [], context.batch_size
        for job in sorted(running, key=unread.__getitem__):
            start = len(running[job].tokens)
            stop = min([next_image(job.tokens, start), start + room, *job.snapshots])
            if stop <= start:
                continue
            is_sampling = stop == len(job.tokens)
            draft = []
            if is_sampling:
                draft = job.draft(draft_cost)[: room - (stop - start)]
            tokens, position = [*job.tokens[start:stop], *draft], position_after(job.tokens, start)
            plans.append(
                (job, Chunk(running[job].id, position, tokens, is_sampling + len(draft)), draft)
            )
            room -= len(tokens)
        return plans

    def _sample(self, job: Job, draft: list[int], rows: list[Logits]) -> None:
        """Sample for one job, and drop the part of its draft that was wrong."""
        slot = self._running[job]
        if job.snapshots[:1] == [len(slot.tokens)]:
            del job.snapshots[0]
            self._cache.snapshot(slot)
        if rows:
            job.advance(rows, draft)
            # The last token is left to be read, since the next step needs its logits.
            accepted = min(
                shared_length(slot.tokens, job.tokens), len(job.tokens) - (not job.is_over)
            )
            if accepted < len(slot.tokens):
                self._cache.cut(slot, accepted)
            if len(slot.tokens) < accepted:  # The model could not rewind, so a snapshot must serve.
                self._suspend(job)

    def _make_room(self) -> None:
        if self._cache.evict():
            return
        if len(self._running) == 1:
            raise BackendError("llama.cpp has no room in its cache for this request")
        youngest = next(reversed(self._running))
        self._cache.cut(self._running[youngest], 0)
        self._suspend(youngest)

    def _suspend(self, job: Job) -> None:
        self._cache.release(self._running.pop(job))
        self._waiting.insert(0, job)

    def _suspend_all(self) -> None:
        for job in reversed(list(self._running)):
            self._suspend(job)

    def _recover(self, error: BaseException) -> None:
        """What the cache holds is in doubt. After a Ctrl-C the other jobs start again."""
        if isinstance(error, Exception):
            for job in self._running or self._waiting[:1]:
                job.error = error
        self._suspend_all()
        for slot in self._cache.slots:
            slot.is_busy = False
            self._cache.cut(slot, 0)
