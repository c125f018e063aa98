"""What `evaluate` counts as right, and how it reports."""

import json
from decimal import Decimal
from typing import Literal
from uuid import UUID, uuid4

import numpy as np
import pytest
from pydantic import BaseModel, Field, SecretStr
from scipy.stats import binomtest
from sklearn.metrics import f1_score

import llamarail as lr
from tests.support.fake_server import fake_llama_server
from tests.support.scripted import Scripted


class Order(BaseModel):
    who: str | None = None
    size: Literal["S", "s", "L"] | None = None
    total: Decimal | None = None
    tags: list[str] = []
    spot: tuple[int, int] | None = None
    is_paid: bool | None = None


def report(constraint, *cases, **options):
    """Each case is a label and the text that the model writes."""
    model = Scripted(*(text for _, text in cases))
    rows = [(f"text {number}", label) for number, (label, _) in enumerate(cases)]
    return model.evaluate(rows, constraint, describe=False, **options)


@pytest.mark.parametrize(
    ("label", "answer", "is_right"),
    [
        ({"who": "Ada Byron"}, {"who": " ada  byron."}, True),
        ({"who": "1.5 kg"}, {"who": "15 kg"}, False),
        ({"who": ".5"}, {"who": "5"}, False),
        ({"who": None}, {"who": ""}, True),
        ({"size": "S"}, {"size": "s"}, False),
        ({"total": "12.50"}, {"total": 12.5}, True),
        ({"total": "100"}, {"total": 1}, False),
        ({"tags": ["a", "b"]}, {"tags": ["b", "a"]}, True),
        ({"tags": ["a"]}, {"tags": ["a", "a"]}, False),
        ({"spot": [1, 2]}, {"spot": [2, 1]}, False),
        ({"is_paid": False}, {}, False),
    ],
)
def test_what_counts_as_the_same_value(label, answer, is_right):
    found = report(Order, (label, json.dumps(answer)))
    assert (found.score == 1, not found.mistakes) == (is_right, is_right)


def test_what_pydantic_hides_renames_or_makes_up_is_scored_as_it_was_written():
    class Login(BaseModel):
        id: UUID = Field(default_factory=uuid4)
        word: SecretStr = Field(validation_alias="password")
        role: Literal["a", "b"] = Field(exclude=True)
        is_new: bool = Field(serialization_alias="new")

    label = {"password": "right", "role": "a", "is_new": True}
    wrong = json.dumps(label | {"password": "wrong", "role": "b"})
    cases = (Login(**label), json.dumps(label)), (label | {"is_new": np.True_}, wrong)
    assert report(Login, *cases).fields == {"/password": 0.5, "/role": 0.5, "/is_new": 1}


def test_a_choice_is_scored_by_accuracy_with_wilsons_interval():
    found = report(lr.choice(["a", "b"]), *[("a", "a")] * 7, *[("a", "b")] * 2, ("b", "a"))
    interval = binomtest(7, 10).proportion_ci(method="wilson")
    assert found.overall == pytest.approx((0.7, interval.low, interval.high, 10), abs=1e-4)
    assert found.confusions[0] == ("", '"a"', '"b"', 2)
    assert [(it.row, it.expected, it.answer) for it in found.mistakes][-1] == (9, "b", "a")


def test_fields_are_scored_by_f1_as_scikit_learn_does():
    labels, answers = ["S", "L", None, "L", None, "S"], ["S", "S", "L", None, None, "S"]
    cases = [
        (Order(who="Bo", size=label), json.dumps({"who": "Bo", "size": answer}))
        for label, answer in zip(labels, answers, strict=True)
    ]
    judged = f1_score(
        *([str(it) for it in each] for each in (labels, answers)),
        labels=["S", "L"],
        average="micro",
    )
    assert report(Order, *cases).fields == {"/who": 1, "/size": pytest.approx(judged)}


def test_a_row_that_fails_counts_as_wrong(llm):
    rows = [
        ("A digit?", "1"),
        (
            [{"role": "system", "content": "word " * 3000}, {"role": "user", "content": "Which?"}],
            "1",
        ),
    ]
    found = lr.LlamaCpp(llm).evaluate(rows, lr.regex("1"))
    assert found.score == 0.5 and "context holds" in found.mistakes[0].error


def test_an_outage_is_no_score():
    with (
        fake_llama_server(lambda exchange: exchange.reply("busy", 503)) as url,
        pytest.raises(lr.BackendError, match="503"),
    ):
        lr.LlamaServer(url).evaluate([("Hi", True)], bool)


def test_a_bad_label_names_its_row_before_any_work():
    with pytest.raises(ValueError, match=r"rows\[1\] cannot be used"):
        Scripted().evaluate([("one", "a"), ("two", "c")], lr.choice(["a", "b"]))


def test_a_label_that_its_text_does_not_quote_is_scored_with_a_warning():
    with pytest.warns(lr.LlamarailWarning, match="first that of row 1"):
        assert report(lr.Quote, ("Ann", '"text"')).score == 0


def test_rows_that_are_examples_are_left_out():
    found = Scripted("b").evaluate(
        [("One!", "a"), ("two", "b")], lr.choice(["a", "b"]), examples=[("one", "a")]
    )
    assert (found.overall.rows, found.score) == (1, 1) and "Left out" in str(found)


def test_a_users_text_stays_text_in_a_terminal_and_in_html():
    found = Scripted("b").evaluate([("<b>\x1b[2J\nhi", "a")], lr.choice(["a", "b"]), describe=False)
    assert "<b> [2J hi" in str(found) and "\x1b" not in str(found)
    assert "&lt;b&gt;" in found._repr_html_() and "<b>" not in found._repr_html_()
