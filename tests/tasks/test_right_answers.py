"""A type does not spoil what a real model knows. Granite answers, on each back end."""

import random
from datetime import date
from decimal import Decimal
from functools import partial

import pytest
from pydantic import BaseModel

import llamarail as lr
from benchmarks import facts
from benchmarks.plain_facts import TUNING
from examples.demo_model import GRANITE, converted
from tests.support.servers import GRANITE_GO, new_llama_server

pytestmark = pytest.mark.filterwarnings("ignore:Ollama will not enforce")


class Bill(BaseModel):
    day: lr.Quoted[date]
    total: lr.Quoted[Decimal]


class Lease(BaseModel):
    company: lr.Quote


@pytest.fixture(scope="module")
def granite():
    with lr.LlamaCpp(converted(GRANITE), n_ctx=1024, n_threads=1, n_threads_batch=1) as model:
        yield model


@pytest.fixture(scope="module", params=["masks", "llama-server", "ollama"])
def backend(request, tmp_path_factory):
    if request.param == "masks":
        yield request.getfixturevalue("granite")
    elif request.param == "ollama":
        server = request.getfixturevalue("ollama")
        server.create("granite", converted(GRANITE), GRANITE_GO)
        with lr.Ollama("granite", host=server.url) as model:
            yield model
    else:
        folder = tmp_path_factory.mktemp("granite")
        with (
            new_llama_server(converted(GRANITE), folder) as server,
            lr.LlamaServer(server.url) as model,
        ):
            yield model


@pytest.mark.parametrize("route", [facts.bare, facts.in_an_object])
def test_nine_in_ten_plain_facts_are_right(granite, route):
    sample = random.Random(0).sample(TUNING, 30)
    assert len(wrong := facts.mistakes(partial(route, granite), sample)) <= 3, wrong


@pytest.mark.parametrize(
    ("prompt", "output", "value"),
    [
        ("Ada is 36 years old. How old is Ada?", int, 36),
        ("The town has a population of 12,480. What is the population?", int, 12480),
        ("The hotel has no pool. Does the hotel have a pool?", bool, False),
        ("The test passed. Did the test pass?", bool, True),
        ("The lease ends on 31 August 2027. When does it end?", date, date(2027, 8, 31)),
        ("Pavel lives in Brno. Where does he live?", lr.regex("[A-Z][a-z]+"), "Brno"),
    ],
)
def test_a_bare_value_is_right(backend, prompt, output, value):
    assert backend.generate(prompt, output) == value


def test_a_frame_is_not_charged_to_the_budget(backend):
    done = backend.complete("Ada has 7 cats. How many cats has Ada?", int, max_tokens=1)
    assert (done.text, done.completion_tokens) == ("7", 1)


def test_quoted_values_are_right_and_traced(backend):
    text = "Date: 22/12/2017\nTotal: $1,234.50"
    done = backend.complete(text, Bill, instruction="Read this receipt.")
    assert done.value == Bill(day=date(2017, 12, 22), total=Decimal("1234.50"))
    assert [text[a:b] for a, b in done.spans.values()] == ["22/12/2017", "1,234.50"]


def test_a_quote_crosses_a_line_wrap(backend):
    text = "The lease is held by Northwind\nFreight Limited until May."
    company = backend.generate(text, Lease, instruction="Who holds the lease?").company
    assert company == text[company.start : company.end] == "Northwind\nFreight Limited"


def test_an_ambiguous_date_gets_one_of_its_readings(backend):
    done = backend.complete("Date: 04/05/2022", lr.Quoted[date])
    assert done.value in (date(2022, 4, 5), date(2022, 5, 4)) and done.spans == {"": (6, 16)}
    assert done.confidence is None or done.confidence[""] <= 0.8


@pytest.mark.parametrize("options", [["7", "70"], ["Niger", "Nigeria"]])
def test_an_option_can_win_over_one_that_goes_on_from_it(granite, options):
    prompts = [f'The answer is "{option}". Repeat the answer.' for option in options]
    assert [done.value for done in granite.batch(prompts, lr.choice(options))] == options
