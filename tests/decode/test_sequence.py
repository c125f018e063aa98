"""`Sequence`, with a toy tokenizer and a list of wishes in place of a model."""

import json
import random
from itertools import chain, cycle, islice, repeat

import numpy as np
import pytest

import llamarail as lr
from llamarail._decode.corrections import EndingsCorrection
from llamarail._decode.drafts import Acceptance, DraftCost, Drafter
from llamarail._decode.guide import MaskGuide
from llamarail._decode.loops import LoopDetector
from llamarail._decode.sequence import Sequence
from llamarail._decode.thinking import ThinkingMarkers, ThinkingPhase
from llamarail._decode.tokenizer import Tokenizer
from llamarail._engine.masks import tokens_in

CONTROLS = ["<end>", "<think>", "</think>", "<pad>"]
WORDS = ['{"', "name", '":', ' "', ' "$', '"}', "Ada", " Love", "lace", " wrote", "\n\n", "]yes"]
NAMES = [*(bytes([byte]) for byte in range(256)), *map(str.encode, CONTROLS + WORDS)]
END = NAMES.index(b"<end>")


class Toy(Tokenizer):
    """It takes the longest piece each time."""

    def __init__(self):
        pieces = [b"" if it.decode("latin-1") in CONTROLS else it for it in NAMES]
        super().__init__(lr.Vocabulary(pieces, [END]))

    @property
    def controls(self):
        return {name: token_of(name) for name in CONTROLS}

    def tokenize(self, text, *, special=False):
        tokens = []
        while text:
            piece = max(filter(text.startswith, self.by_piece), key=len)
            tokens.append(self.by_piece[piece])
            text = text.removeprefix(piece)
        return tokens

    def spelling(self, token):
        return NAMES[token]


class Greedy:
    def pick(self, logits, mask, history):
        allowed = tokens_in(mask)
        return int(allowed[logits[allowed].argmax()])


TOY = Toy()
PERSON = lr.json_schema(
    {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
)
STRING = lr.typed(str)
ANSWER = lr.choice(["yes", "no"])


def token_of(name):
    return NAMES.index(name.encode())


def logits_for(wish):
    """A wish is a token's name, or the logits of several. All other tokens are far behind."""
    logits = np.full(len(NAMES), -50, np.single)
    for name, logit in ({wish: 0} if isinstance(wish, str) else wish).items():
        logits[token_of(name)] = logit
    return logits


def start(constraint, *, close=False, room=9999, max_tokens=None, **options):
    guide = MaskGuide(constraint.matcher(TOY.vocab), close=close)
    sequence = Sequence(guide, TOY, room=room, max_tokens=max_tokens, **options)
    sequence.write_forced()
    return sequence


def run(sequence, wishes):
    for wish in islice(wishes, 2000):
        if sequence.reason:
            break
        sequence.advance(logits_for(wish), Greedy())
    return sequence


def text_of(sequence, *, is_thought=False):
    return b"".join(it.piece for it in sequence.steps if it.is_thought == is_thought).decode()


def names_of(tokens):
    return [NAMES[token].decode() for token in tokens]


class TestSteps:
    def test_the_end_token_is_a_step_but_is_neither_read_nor_charged_for(self):
        done = run(start(ANSWER), ["n", "o", "<end>"])
        assert [it.piece for it in done.steps] == [b"n", b"o", b""]
        assert (names_of(done.tokens), done.spent, done.reason) == (["n", "o"], 2, "stop")

    @pytest.mark.parametrize("favourite", ["Ada", "<end>", "<pad>"])
    def test_a_step_names_the_favourite_that_the_mask_refused(self, favourite):
        first, second = run(start(ANSWER), [{favourite: 5, "y": 0}, "e"]).steps
        assert (first.piece, first.overridden, first.allowed) == (b"y", favourite.encode(), 2)
        assert second.overridden is None

    @pytest.mark.parametrize(("top_logprobs", "rivals"), [(0, {}), (2, {b"b": 0.3})])
    def test_shares_are_of_the_allowed_tokens_alone(self, top_logprobs, rivals):
        wish = {name: np.log(odds) for name, odds in {"a": 6, "b": 3, "c": 1, "z": 90}.items()}
        (step,) = run(start(lr.regex("[a-c]"), top_logprobs=top_logprobs), [wish]).steps
        assert (step.probability, dict(step.rivals)) == (pytest.approx(0.6), pytest.approx(rivals))

    def test_features_are_the_logits_before_the_mask(self):
        (step,) = run(start(ANSWER, features=True), ["Ada"]).steps
        assert (step.features == logits_for("Ada")).all()
        assert run(start(ANSWER), ["Ada"]).steps[0].features is None


class TestForcedText:
    def test_it_stops_short_of_where_a_longer_token_could_start(self):
        sequence = start(PERSON, jump_forward=True)
        assert names_of(sequence.tokens) == ['{"', "name", '":']  # ` "$` may follow.
        assert all(it.forced and it.probability == 1 for it in sequence.steps)

    def test_none_is_written_without_jump_forward(self):
        assert not start(PERSON).tokens

    def test_one_draw_finishes_a_choice(self):
        done = run(start(ANSWER, jump_forward=True), ["y"])
        assert (text_of(done), done.reason) == ("yes", "stop")
        assert [it.forced for it in done.steps] == [False, True, True, True]

    def test_a_constant_needs_no_draw(self):
        done = start(lr.choice(["Ada Lovelace é"]), jump_forward=True)
        assert (text_of(done), done.reason) == ("Ada Lovelace é", "stop")
        assert done.tokens == TOY.tokenize("Ada Lovelace é".encode())

    def test_a_character_that_is_forced_only_in_part(self):
        sequence = start(lr.choice(["café", "cafè"]), jump_forward=True)
        assert (bytes(sequence.tokens), sequence.reason) == (b"caf\xc3", None)

    def test_a_text_that_may_end_is_left_to_the_model(self):
        sequence = start(lr.regex("ab(cd)?"), jump_forward=True)
        assert (text_of(sequence), sequence.reason) == ("ab", None)

    def test_it_is_charged_for(self):
        done = start(lr.choice(["abcdef"]), jump_forward=True, max_tokens=4)
        assert (text_of(done), done.reason) == ("abcd", "length")


class TestBudget:
    @pytest.mark.parametrize(
        "limits", [{"max_tokens": 3}, {"room": 3}, {"max_tokens": 9, "room": 3}]
    )
    def test_the_lesser_limit_cuts_the_text(self, limits):
        done = run(start(lr.regex("a+"), **limits), repeat("a"))
        assert (text_of(done), done.reason, done.cycle) == ("aaa", "length", None)

    @pytest.mark.parametrize("close", [False, True])
    def test_a_text_may_use_all_of_it(self, close):
        done = run(start(lr.regex("a+"), close=close, max_tokens=2), ["a", "a", "<end>"])
        assert (text_of(done), done.reason) == ("aa", "stop")

    def test_closing_overrules_the_model_only_at_the_last_moment(self):
        done = run(start(STRING, close=True, max_tokens=5), chain('"', repeat("Ada")))
        assert (text_of(done), done.reason) == ('"AdaAdaAda"', "closed")

    @pytest.mark.parametrize(
        ("limits", "message"),
        [({"max_tokens": 4}, "max_tokens=4 is too small"), ({"room": 4}, "room for 4 tokens")],
    )
    def test_a_budget_in_which_no_text_can_end_is_refused(self, limits, message):
        with pytest.raises(lr.TruncatedError, match=f"{message}.* at least 5 tokens"):
            start(PERSON, close=True, **limits)

    @pytest.mark.parametrize("jump_forward", [False, True])
    @pytest.mark.parametrize("constraint", [PERSON, lr.typed(dict[str, set[str]])])
    def test_any_wishes_end_validly_within_any_budget(self, constraint, jump_forward):
        rng, liked = random.Random(0), [*WORDS, *'[]{}",:a', "<end>"]
        for budget in range(5, 30):
            wishes = ({name: rng.random() for name in liked} for _ in repeat(None))
            sequence = start(constraint, close=True, max_tokens=budget, jump_forward=jump_forward)
            done = run(sequence, wishes)
            assert done.reason in ("stop", "closed") and len(done.tokens) == done.spent <= budget
            assert constraint.matches(text_of(done))

    def test_a_frames_lead_and_closing_are_free(self):
        framed = start(lr.regex(r" \d+\}?"), max_tokens=2, lead=b" ", closing=b"}")
        done = run(framed, " 42}")
        assert (text_of(done), done.spent, done.reason) == (" 42", 2, "stop")

    def test_the_closing_is_text_where_the_answer_cannot_end(self):
        done = run(start(lr.regex(r'"[^"]*"\}?'), closing=b"}"), '"}"}')
        assert (text_of(done), done.reason) == ('"}"', "stop")


class TestCallback:
    def restricted(self, sequence, wish):
        sequence.restrict(logits := logits_for(wish))
        return names_of(np.flatnonzero(logits > -np.inf))

    def test_only_allowed_text_is_accepted(self):
        sequence = start(lr.regex("ab?"))
        assert self.restricted(sequence, "b") == ["a"]
        accepted = [sequence.accept(token_of(it)) for it in ("b", "a", "<end>")]
        assert (accepted, sequence.spent) == ([False, True, False], 1)
        assert self.restricted(sequence, "b") == ["b", "<end>"]

    @pytest.mark.parametrize(("wish", "was_closed"), [("a", True), ("b", False), ("z", True)])
    def test_it_is_closed_only_if_the_best_allowed_token_does_not_fit(self, wish, was_closed):
        sequence = start(lr.regex("a*b"), close=True, max_tokens=1)
        assert self.restricted(sequence, wish) == ["b"]
        assert sequence.was_closed == was_closed


class TestThinking:
    def start(self, end="</think>", budget=None, **options):
        return start(
            ANSWER, thinking=ThinkingPhase(ThinkingMarkers.ending_with(end), TOY, budget), **options
        )

    def test_thoughts_are_free_and_the_answer_is_not(self):
        done = run(self.start(jump_forward=True), ["Ada", "</think>", {"Ada": 1, "n": 0}])
        assert (text_of(done, is_thought=True), text_of(done)) == ("Ada</think>\n\n", "no")
        assert names_of(done.tokens) == ["Ada", "</think>", "\n\n", "n", "o"]
        assert (done.spent, done.reason) == (4, "stop")  # The model did not write the blank line.

    def test_no_other_control_token_is_a_thought(self):
        (step,) = run(self.start(), [{"<pad>": 1, "Ada": 0}]).steps
        assert (step.piece, step.overridden) == (b"Ada", b"<pad>")

    def test_an_end_token_ends_only_the_thoughts(self):
        sequence = run(self.start(), ["Ada", "<end>"])
        assert (names_of(sequence.tokens), sequence.reason) == (
            ["Ada", "\n", "</think>", "\n\n"],
            None,
        )

    @pytest.mark.parametrize("budget", [0, 3])
    def test_the_marker_is_written_when_their_budget_is_spent(self, budget):
        done = run(self.start(budget=budget), repeat({"Ada": 1, "y": 0}))
        assert text_of(done, is_thought=True) == "Ada" * budget + "\n</think>\n\n"
        assert (text_of(done), done.reason) == ("yes", "stop")

    def test_a_token_that_spills_past_the_marker_is_cut(self):
        sequence = run(self.start("[/T]"), [*"a[/T", "]yes"])
        assert (text_of(sequence, is_thought=True), text_of(sequence)) == ("a[/T]", "")
        assert text_of(run(sequence, "no")) == "no"

    def test_endless_thoughts_are_cut(self):
        done = run(self.start(max_tokens=5), repeat("Ada"))
        assert (names_of(done.tokens), done.reason) == (["Ada"] * 5, "length")

    def test_closing_keeps_room_for_the_marker_and_the_shortest_answer(self):
        done = run(self.start(close=True, room=8), repeat({"Ada": 1, "y": 0}))
        assert text_of(done, is_thought=True) == "AdaAdaAda\n</think>\n\n"
        assert (text_of(done), len(done.tokens), done.reason) == ("no", 8, "closed")


class TestDrafts:
    FREE = DraftCost(per_guess=0)

    def after_ada(self, constraint=STRING, acceptance=None, **options):
        prompt = TOY.tokenize(b"Then Ada Lovelace wrote it.")
        drafter = Drafter(prompt, TOY, acceptance or Acceptance(), is_json=True)
        return run(start(constraint, drafter=drafter, **options), ['"', "Ada"])

    def test_a_draft_copies_the_prompt_and_moves_nothing(self):
        sequence = self.after_ada(lr.regex('"Ada Lovelace wrote"'))
        assert names_of(sequence.draft(self.FREE)) == [" Love", "lace", " wrote"]
        assert text_of(run(sequence, [" Love"])) == '"Ada Love'

    @pytest.mark.parametrize(
        ("constraint", "max_tokens"), [(lr.regex('"Ada Love[A-Z]+"'), None), (STRING, 3)]
    )
    def test_it_stops_at_the_mask_and_at_the_budget(self, constraint, max_tokens):
        sequence = self.after_ada(constraint, max_tokens=max_tokens)
        assert names_of(sequence.draft(self.FREE)) == [" Love"]

    @pytest.mark.parametrize(
        ("cost", "length"), [(DraftCost(0.2), 1), (DraftCost(0.9), 0), (DraftCost(0, fixed=3), 0)]
    )
    def test_it_is_as_long_as_pays(self, cost, length):
        assert len(self.after_ada().draft(cost)) == length

    def test_guesses_that_were_too_unlikely_to_draft_can_recover(self):
        acceptance, lengths = Acceptance(), []
        for wish in [" Love"] * 6 + ["x"] * 12:
            sequence = self.after_ada(acceptance=acceptance)
            lengths.append(len(sequence.draft(DraftCost(0.5))))
            run(sequence, [wish])
        assert (lengths[0], lengths[6], lengths[-1]) == (0, 1, 0)

    def test_the_guesses_after_a_wrong_one_are_not_scored(self):
        scored, acceptance = [], Acceptance()
        acceptance.record = lambda kind, was_right: scored.append(was_right)
        sequence = self.after_ada(acceptance=acceptance)
        sequence.draft(self.FREE)
        run(sequence, [" Love", "x", " wrote"])
        assert scored == [True, False]

    def test_there_is_none_without_a_drafter(self):
        assert run(start(STRING), ['"', "Ada"]).draft(self.FREE) == []


class TestLoops:
    def looping(self, constraint=STRING, **options):
        sequence = start(constraint, loops=LoopDetector(constraint.matcher, ""), **options)
        return run(sequence, chain('"', cycle(["Ada", " wrote"])))

    def test_a_loop_is_stopped_and_named(self):
        done = self.looping()
        assert (done.reason, done.cycle) == ("length", "Ada wrote")
        assert 400 <= len(text_of(done)) < 450

    def test_or_else_it_is_closed(self):
        done = self.looping(close=True)
        assert (done.reason, done.cycle, done.spent) == ("closed", None, len(done.tokens))
        assert 399 <= len(json.loads(text_of(done))) < 450

    def test_repeats_that_the_constraint_demands_are_no_loop(self):
        done = self.looping(lr.regex('"(Ada wrote){70}"'))
        assert (done.reason, text_of(done).count("Ada")) == ("stop", 70)


class TestCorrections:
    class Raising:
        """Adds 2 to the logit of `b`, and notes what it was shown."""

        def __init__(self):
            self.shown = []

        def corrected(self, logits, mask, cursor):
            self.shown.append((bytes(cursor.text), logits[ord("b")], names_of(tokens_in(mask))))
            return logits + 2 * (np.arange(len(logits)) == ord("b"))

    def test_each_sees_the_last_ones_logits_and_all_the_text(self):
        first, second = self.Raising(), self.Raising()
        sequence = start(lr.regex("xy[ab]"), jump_forward=True, corrections=[first, second])
        assert text_of(run(sequence, [{"a": 3, "b": 0}])) == "xyb"
        assert (first.shown, second.shown) == ([(b"xy", 0, ["a", "b"])], [(b"xy", 2, ["a", "b"])])

    def test_the_probability_is_corrected_and_the_favourite_is_the_models_own(self):
        sequence = start(lr.regex("[ab]"), corrections=[self.Raising()])
        (step,) = run(sequence, [{"z": 1.5, "a": 1, "b": 0}]).steps
        assert (step.piece, step.overridden) == (b"b", b"z")
        assert step.probability == pytest.approx(1 / (1 + np.exp(-1)))

    def test_thoughts_are_neither_corrected_nor_shown(self):
        thinking = ThinkingPhase(ThinkingMarkers.ending_with("</think>"), TOY, None)
        sequence = start(ANSWER, thinking=thinking, corrections=[raising := self.Raising()])
        run(sequence, ["Ada", "</think>", "n", "o"])
        assert [text for text, _, _ in raising.shown] == [b"", b"n"]

    def test_a_refused_comma_ends_a_last_number(self):
        endings = EndingsCorrection(TOY, is_json=True)
        sequence = start(lr.typed(tuple[int]), corrections=[endings])
        assert text_of(run(sequence, ["[", "7", {",": 2, "0": 0}])) == "[7]"
