"""A label is chosen by how much likelier the text makes it than a prompt with no text."""

from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel

import llamarail as lr
from llamarail._decode.calibration import leading_labels
from tests.backends.llama.test_probabilities import next_log_probabilities

COLOURS = ["red", "green", "blue", "black"]


class Ticket(BaseModel):
    desk: Literal["tax", 'say "é"']
    urgent: bool


@pytest.mark.parametrize(
    ("constraint", "expected"),
    [
        (lr.choice(["a", "b"]), ("a", "b")),
        (lr.typed(Literal["a", "b"]), ('"a', '"b')),
        (lr.typed(Ticket, whitespace="compact"), ('{"desk":"tax', '{"desk":"say \\"é\\"')),
        (lr.typed(Literal["a", "b"] | None), ()),
        (lr.json_schema({"type": "object", "properties": {"k": {"enum": ["a", "b"]}}}), ()),
        (lr.typed(str), ()),
        (lr.regex("a|b"), ()),
    ],
)
def test_only_a_first_decision_among_strings_has_labels(constraint, expected):
    assert leading_labels(constraint._compiled) == expected


def test_the_shares_are_divided_by_the_smoothed_prior(model):
    choice, prompt = lr.choice(COLOURS), "What colour is grass?"
    done = model.complete(prompt, choice)
    tokens = [model.llm.tokenize(colour.encode())[0] for colour in COLOURS]

    def shares(text):
        start = model.llm.tokenize(model.render(text, choice).encode(), special=True)
        chances = np.exp(next_log_probabilities(model.llm, start)[tokens])
        return chances / chances.sum()

    odds = shares(prompt) / (0.9 * shares("") + 0.1 / len(COLOURS))
    assert done.value == COLOURS[odds.argmax()] == "green"
    assert done.confidence[""] == pytest.approx(odds.max() / odds.sum(), abs=0.05)


def test_the_prior_is_measured_once(model, batches):
    choice = lr.choice(COLOURS)
    model.generate("Grass?", choice)
    batches.clear()
    model.generate("Coal?", choice)
    assert len(batches) == 1


@pytest.mark.parametrize("labels", [lr.choice(COLOURS), Literal[tuple(COLOURS)]])
def test_examples_of_every_label_take_the_place_of_calibration(model, labels):
    def is_calibrated(shown):
        request = model._request("Grass?", labels, {"examples": [("Hm?", it) for it in shown]})
        return model._runtime.scorer.calibration_for(request) is not None

    assert is_calibrated(COLOURS[1:]) and not is_calibrated(COLOURS)


@pytest.mark.parametrize("options", [{"describe": False}, {"examples": [("Coal?", "black")]}])
def test_only_a_plain_described_choice_has_its_reply_begun(model, options):
    choice = lr.choice(COLOURS)
    assert model.render("Grass?", choice).endswith('is "')
    assert not model.render("Grass?", choice, **options).endswith('"')
