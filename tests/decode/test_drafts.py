"""What is guessed from the prompt. A wrong guess changes no output, so only these tests see it."""

import pytest

from llamarail._backends.llama.prompter import prompter_for
from llamarail._decode.drafts import Acceptance, Drafter


@pytest.fixture(scope="module")
def tokenizer(llm):
    return prompter_for(llm).tokenizer


def drafter(tokenizer, prompt, *, is_json=True):
    return Drafter(tokenizer.spell_out(prompt), tokenizer, Acceptance(), is_json=is_json)


@pytest.mark.parametrize(
    ("prompt", "written", "expected"),
    [
        (b"We wrote to Ada Lovelace.", b'{"name": "Ada', b" Lovelace."),
        (b"One line\nand then the next", b'{"text": "One line\\nand', b" then the next"),
        (b'Call it "big red" for now', b'{"text": "Call it \\"big', b' red" for now'),
        (b"Ada Byron, later Ada King", b'{"name": "Ada', b" King"),
        (b"We wrote to Ada Lovelace.", b'{"name": "Zoe', b""),
    ],
)
def test_a_draft_continues_the_value_from_its_last_place_in_the_prompt(
    tokenizer, prompt, written, expected
):
    guesses = drafter(tokenizer, prompt).guesses(bytearray(written))
    draft = b"".join(tokenizer.vocab.pieces[guess.token] for guess in guesses)
    assert expected.startswith(draft) and len(draft) >= min(len(expected), 4)


def test_a_value_is_matched_without_the_keys_before_it(tokenizer):
    prompt = b'Like {"name": "Ada Byron"}. We wrote to Ada Lovelace.'
    first = next(drafter(tokenizer, prompt).guesses(bytearray(b'{"name": "Ada')))
    assert b" Lovelace".startswith(tokenizer.vocab.pieces[first.token])


@pytest.mark.parametrize("was_right", [True, False])
def test_the_chance_of_a_guess_follows_its_record(tokenizer, was_right):
    copying = drafter(tokenizer, b"We wrote to Ada Lovelace.")
    guess = next(copying.guesses(bytearray(b'"Ada')))
    before = copying.chance(guess)
    for _ in range(5):
        copying.record(guess, was_right)
    assert (copying.chance(guess) > before) == was_right
