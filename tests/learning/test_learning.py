"""`learn`, mostly on a model of random weights, whose own answers are no better than chance."""

import asyncio
import json
import random
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pytest
from PIL import Image
from pydantic import BaseModel, Field

import llamarail as lr
from llamarail._constraint import as_compiled
from llamarail._learning.places import places_in
from llamarail._tasks.transcript import Ending, Piece
from tests.support.backends import open_backend
from tests.support.scripted import Scripted
from tests.support.tickets import DESKS, tickets
from tests.support.tiny_models import tiny_model

pytestmark = pytest.mark.filterwarnings("ignore:Every row is flagged")
CHOICE = lr.choice(DESKS)
FROZEN = Path(__file__).parent / "version-1.json"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    with lr.LlamaCpp(tiny_model(tmp_path_factory.mktemp("it") / "tiny.gguf"), n_threads=1) as model:
        yield model


@pytest.fixture(scope="module")
def learned(tiny):
    return tiny.learn(tickets(60), CHOICE, instruction="Which desk?", max_error=0.1)


@pytest.fixture
def few_examples(monkeypatch):
    """A real model spends most of its time on reading the examples that are tried."""
    for name, count in ("_TRIAL_ROWS", 2), ("_FIXED_EXAMPLES", 2), ("_NEAREST_EXAMPLES", 1):
        monkeypatch.setattr(f"llamarail._learning.learning.{name}", count)


class Stubborn(Scripted):
    """It gives one answer to everything, and keeps its requests."""

    def _write(self, request, *, is_streamed):
        self.requests.append(request)
        yield Piece(self.replies[0], probability=0.9)
        yield Ending("stop", 0, 1)


def test_a_choice_is_learned_and_sure_rows_need_no_review(tiny, learned):
    rest = tickets(30, seed=1)
    assert tiny.evaluate(rest, CHOICE).score < 0.6
    assert learned.report.score > 0.95 and tiny.evaluate(rest, CHOICE, learned=learned).score > 0.95
    sure, strange = tiny.batch([rest[0][0], "Qzx vvk?"], CHOICE, learned=learned)
    assert (sure.needs_review, strange.needs_review) == (False, True)
    assert sure.text == sure.value and sure.confidence[""] > strange.confidence[""]
    assert tiny.complete("Hi", CHOICE).needs_review is None


def test_every_way_of_calling_takes_it(tiny, learned):
    async def streamed():
        return [it async for it in tiny.astream(text, CHOICE, learned=learned)]

    text, desk = tickets(1, seed=2)[0]
    assert tiny.generate(text, CHOICE, learned=learned) == desk
    assert asyncio.run(tiny.agenerate(text, CHOICE, learned=learned)) == desk
    for (last,) in tiny.stream(text, CHOICE, learned=learned), asyncio.run(streamed()):
        assert last.text == last.value == desk
    assert "Which desk?" in tiny.render(text, CHOICE, learned=learned)
    with pytest.raises(TypeError, match="chat takes no learned"):
        tiny.chat(text, output=CHOICE, learned=learned)


def test_shuffled_labels_score_at_chance_and_flag_every_row_even_with_duplicates(tiny):
    texts, desks = map(list, zip(*tickets(90), strict=True))
    random.Random(0).shuffle(desks)
    rows = list(zip(texts, desks, strict=True))
    twins = [(f" {text.upper()}!", desk) for text, desk in rows]
    with pytest.warns(lr.LlamarailWarning, match="Every row is flagged"):
        found = tiny.learn([*rows, *twins], CHOICE, max_error=0.2)
    assert found.report.score < 0.5 and found.report.overall.rows == 90
    assert all(it.needs_review for it in tiny.batch(texts[:20], CHOICE, learned=found))


def test_a_common_text_whose_labels_differ_is_always_flagged():
    model, common = Stubborn("billing"), "Please call me back"
    rows = [*tickets(60), *((common, desk) for desk in ["shipping", "repairs", "repairs"] * 8)]
    with pytest.warns(lr.LlamarailWarning, match="different labels: 1, first that of row 62"):
        found = model.learn(rows, CHOICE, max_error=0.1)
    doubtful, sure = model.batch([common.upper(), tickets(1, seed=1)[0][0]], CHOICE, learned=found)
    assert (doubtful.value, doubtful.needs_review, sure.needs_review) == ("repairs", True, False)


def test_so_is_one_whose_picture_is_given_as_an_option(tmp_path):
    Image.new("RGB", (32, 32)).save(picture := tmp_path / "it.png")
    model, texts = Stubborn("1"), [f"text {number}" for number in range(30)]
    rows = [*((text, "1") for text in texts), (texts[0], "2")]
    with pytest.warns(lr.LlamarailWarning, match="different labels"):
        found = model.learn(rows, lr.regex(r"\d"), images=picture, max_error=0.1)
    answers = (model.complete(it, lr.regex(r"\d"), images=picture, learned=found) for it in texts)
    assert [it.needs_review for it in answers] == [True, *[False] * 29]


def test_a_common_text_that_is_wrong_counts_for_each_of_its_rows():
    rows = [(f"text {number}", "1") for number in range(60)]
    for copies, is_flagged in (1, False), (25, True):
        model = Stubborn("1")
        found = model.learn(rows + [("common", "2")] * copies, lr.regex(r"\d"), max_error=0.1)
        assert model.complete("common", lr.regex(r"\d"), learned=found).needs_review == is_flagged


@pytest.mark.parametrize("pair", [("👍", "👎"), ("-50", "50"), ("C++", "C#"), ("दिल", "दाल")])
def test_signs_and_marks_make_texts_differ(pair):
    rows = [
        (f"order {n} {word}", label)
        for n in range(9)
        for word, label in zip(pair, "ab", strict=True)
    ]
    assert Stubborn("a").learn(rows, lr.choice(["a", "b"])).report.overall.rows == 18


def test_another_system_text_does_not_hide_a_duplicate():
    rows = [
        ([{"role": "system", "content": f"Visit {n}"}, {"role": "user", "content": text}], desk)
        for text, desk in tickets(10)
        for n in range(3)
    ]
    assert Stubborn("billing").learn(rows, CHOICE).report.overall.rows == 10


def test_a_list_keeps_its_order_and_its_repeats_when_another_place_is_corrected():
    class Plan(BaseModel):
        steps: list[Literal["a", "b", "c"]]
        is_urgent: bool
        note: str

    class Planner(Scripted):
        def _write(self, request, *, is_streamed):
            texts = (json.dumps(plan(it)) for it in (False, True))
            yield Piece(next(filter(request.writable.matches, texts)), probability=0.9)
            yield Ending("stop", 0, 1)

    def plan(is_urgent):
        return {"steps": ["c", "a", "c"], "is_urgent": is_urgent, "note": "x"}

    rows = [(text, plan(desk == "billing")) for text, desk in tickets(40)]
    found = Planner().learn(rows, Plan, describe=False)
    assert Planner().generate("I want a refund.", Plan, learned=found) == Plan(**plan(True))


def test_a_list_of_labels_that_may_be_null():
    labels = {"billing": ["money"], "repairs": [], "shipping": None}
    kind, model = list[Literal["money", "damage"]] | None, Stubborn('["damage"]')
    found = model.learn([(text, labels[desk]) for text, desk in tickets(50)], kind)
    texts, desks = zip(*tickets(10, seed=1), strict=True)
    answers = model.batch(texts, kind, learned=found)
    assert [it.value for it in answers] == [labels[desk] for desk in desks]


def test_ten_rows_are_enough_to_learn_but_not_to_bound(tiny):
    with pytest.warns(lr.LlamarailWarning, match="at least 35 more labelled rows"):
        found = tiny.learn(tickets(10), CHOICE, max_error=0.05)
    assert tiny.complete(tickets(1)[0][0], CHOICE, learned=found).needs_review


def test_a_label_with_no_row_can_still_be_answered(tiny):
    choice = lr.choice([*DESKS, "password_reset"])
    found = tiny.learn(tickets(40), choice)
    assert tiny.generate("Password reset", choice, learned=found) == "password_reset"


@pytest.mark.slow
def test_150_labels():
    rng = random.Random(0)
    words = {f"label {n}": "".join(rng.choices("abcdefghij", k=9)) for n in range(150)}
    rows = [(f"{word} {copy}", label) for label, word in words.items() for copy in range(3)]
    assert Stubborn("label 0").learn(rows, lr.choice(words)).report.score > 0.9


def test_past_the_limit_a_sample_is_used_and_every_row_is_kept(monkeypatch):
    monkeypatch.setattr("llamarail._learning.learning._MOST_ROWS", 20)
    with pytest.warns(lr.LlamarailWarning, match="a random 20 of the 30 rows"):
        found = Stubborn("billing").learn(tickets(30), CHOICE)
    monkeypatch.undo()
    assert found.report.overall.rows == 20
    assert Stubborn("billing").learn(found, CHOICE).report.overall.rows == 30


def test_a_model_that_is_always_right_is_left_alone():
    class Oracle(Scripted):
        def _write(self, request, *, is_streamed):
            yield Piece("ab"[int(request.user_text) % 7 % 2], probability=0.6)
            yield Ending("stop", 0, 1)

    rows = [(str(number), "ab"[number % 7 % 2]) for number in range(1000, 1080)]
    found = Oracle().learn(rows[:40], lr.choice(["a", "b"]))
    assert (
        found.report.score
        == Oracle().evaluate(rows[40:], lr.choice(["a", "b"]), learned=found).score
        == 1
    )


@pytest.mark.parametrize("count", [2, 5, 40])
def test_no_row_is_shown_its_own_label(count):
    model = Stubborn('"x"')
    model.learn([(f"text {n}.", f"answer {n}") for n in range(count)], str, describe=False)
    assert any(len(request.messages) > 1 for request in model.requests)
    for request in model.requests:
        assert [it["content"] for it in request.messages].count(request.user_text) == 1


class Address(BaseModel):
    country: Literal["NO", "IT"]


class Ticket(BaseModel):
    desk: Literal["billing", "repairs", "shipping"]
    is_urgent: bool
    tags: set[Literal["money", "damage"]]
    address: Address | None
    stars: int = Field(ge=1, le=3)
    sender: Annotated[lr.Quote, Field(max_length=3)] | None


def as_ticket(text, desk):
    urgent = text.startswith(("Ada", "Bo", "Cy"))
    label = {
        "desk": desk,
        "is_urgent": urgent,
        "tags": {"billing": ["money"], "repairs": ["money", "damage"]}.get(desk, []),
        "address": {"country": "NO"} if desk == "shipping" else None,
        "stars": len(desk) % 3 + 1,
        "sender": text.split()[0] if desk == "repairs" else None,
    }
    return text + " Hurry up!" * urgent, label


def test_each_kind_of_place_is_learned(tiny, few_examples):
    found = tiny.learn([as_ticket(*it) for it in tickets(50)], Ticket, describe=False)
    rest = [as_ticket(*it) for it in tickets(16, seed=1)]
    answers = list(tiny.batch([text for text, _ in rest], Ticket, learned=found))
    for done, (text, label) in zip(answers, rest, strict=True):
        wanted = Ticket.model_construct(**label | {"tags": set(label["tags"])})
        assert lr.typed(Ticket, source=text).parse(done.text) == done.value
        assert done.value.model_dump(exclude={"sender"}) == {
            k: v for k, v in wanted if k != "sender"
        }
        assert (done.value.sender is None) == (label["sender"] is None)
        assert [text[slice(*it)] for it in done.spans.values()] == list(
            filter(None, [done.value.sender])
        )
        assert {"", "/desk", "/tags", "/sender"} <= done.confidence.keys()


def test_the_mask_has_the_last_word():
    """Each key is learned by itself and is mostly false, but they may not all be false."""
    words = ["apple", "berry", "stone", "metal"]
    flags = {word: {"type": "boolean"} for word in words}
    none = {"properties": {word: {"const": False} for word in words}}
    schema = {"type": "object", "properties": flags, "required": words, "not": none}
    rows = [(f"{word} {n}", {it: it == word for it in words}) for word in words for n in range(9)]
    model, constraint = Stubborn(json.dumps(rows[0][1])), lr.json_schema(schema)
    found = model.learn(rows, constraint, describe=False)
    assert found.report.score > 0.9
    done = model.complete("Qzx?", constraint, learned=found)
    jsonschema.validate(done.value, schema)
    assert done.confidence["/apple"] < 0.5


def test_a_recursive_type_has_few_places():
    class Node(BaseModel):
        is_leaf: bool
        left: "Node | None"
        right: "Node | None"

    places, has_free_values = places_in(as_compiled(Node))
    assert has_free_values and 3 < len(places) < 100


def test_examples_that_do_not_fit_give_way(tiny):
    small = lr.LlamaCpp(tiny.llm.model_path, n_ctx=256, n_threads=1)
    rows = [(f"{number} " + "la " * 20, "a") for number in range(12)]
    assert small.learn(rows, lr.regex("a|aa"), describe=False).report.overall.rows == 12


@pytest.mark.parametrize("name", ["llama-server", "ollama"])
@pytest.mark.slow
def test_a_server_learns_from_what_it_gives(name, request, few_examples):
    with open_backend(request, name) as model:
        found = model.learn(tickets(30), CHOICE)
        assert model.evaluate(tickets(10, seed=1), CHOICE, learned=found).score >= 0.7


def test_it_is_saved_whole_and_refused_for_anything_else(tiny, learned, tmp_path, llm):
    learned.save(path := tmp_path / "desks.json")
    loaded, texts = lr.Learned.load(path), [text for text, _ in tickets(8, seed=3)]
    assert loaded.report == learned.report
    answers = [
        [it.confidence[""] for it in tiny.batch(texts, CHOICE, learned=each)]
        for each in (loaded, learned)
    ]
    assert answers[0] == pytest.approx(answers[1], abs=0.01)
    wider = lr.choice([*DESKS, "other"])
    for model, constraint, other in (
        (lr.LlamaCpp(llm), CHOICE, "model"),
        (tiny, wider, "constraint"),
    ):
        with pytest.raises(lr.LlamarailError, match=f"another {other}.*llamarail learn {path}"):
            model.generate("Hi", constraint, learned=loaded)
    for options in {"instruction": "Other."}, {"examples": tickets(1)}:
        with pytest.raises(ValueError, match=next(iter(options))):
            tiny.generate("Hi", CHOICE, learned=loaded, **options)
    again = tiny.learn(loaded, wider)
    assert "Which desk?" in tiny.render("Hi", wider, learned=again) and again.report.score > 0.9


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:-200], "cut short"),
        (lambda text: "[]", "not a learned task"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "later release"),
        (lambda text: text.replace("billing", "bulling"), "edited or damaged"),
    ],
)
def test_a_damaged_file_is_named(change, cause, tmp_path):
    (tmp_path / "it").write_text(change(FROZEN.read_text()))
    with pytest.raises(ValueError, match=cause):
        lr.Learned.load(tmp_path / "it")


def test_version_1_opens_for_ever():
    """Users keep these files. Never write the sample again to make this test pass."""
    found = lr.Learned.load(FROZEN)
    assert json.loads(FROZEN.read_text())["version"] == 1 and found.report.overall.rows == 30
    assert Stubborn("billing").evaluate(tickets(20, seed=1), CHOICE, learned=found).score == 1
