"""`extract`, mostly with a stand-in that reads without fault, so that only the joining can err."""

import asyncio
import gc
import json
import re
from contextlib import nullcontext
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import AfterValidator, BaseModel, Field, field_validator

import llamarail as lr
from llamarail._grammar.nodes import Spans
from llamarail._tasks.request import LongPromptError
from tests.support.backends import open_backend, slow
from tests.support.documents import Finder, filler, scattered, write_pdf
from tests.support.scripted import Scripted

NAME = r"Dr ([A-Z]\w+)"
NAMES = [f"{first}{last}" for first in "BCDFG" for last in ("ana", "eru", "ilo", "oma", "uri")]


class People(BaseModel):
    names: list[lr.Quote]


class Lease(BaseModel):
    tenant: lr.Quote
    start: lr.Quoted[date] | None = Field(description="when the term begins")
    pet: str | None = None


def story(names=NAMES, seed=0):
    return scattered([f"Then 😀 Dr {it} spoke." for it in names], seed=seed)


def lease_reader():
    return Finder(tenant=r"tenant is (\w+)", start=r"begins on (\S+)", pet=r"owns a (\w+)")


@pytest.mark.parametrize("seed", range(5))
def test_each_mention_is_found_once_with_its_place_in_the_whole(seed):
    text = story(NAMES * 2, seed)
    done = Finder(names=NAME).extract(text, People)
    mentions = [it.span(1) for it in re.finditer(NAME, text)]
    assert [(it.start, it.end) for it in done.value.names] == mentions == [*done.spans.values()]
    assert done.value.names == NAMES * 2 == json.loads(done.text)["names"]
    assert done.value.names[0].places == [mentions[0], mentions[len(NAMES)]]
    assert done.confidence.keys() == {"", *done.spans}


@pytest.mark.parametrize("kind", [str, lr.Quote])
def test_equal_records_stay_apart_and_one_on_a_border_counts_once(kind):
    class Line(BaseModel):
        item: kind
        price: Decimal

    def lines(passage):
        return [
            {"item": it, "price": n} for it, n in re.findall(r"(\w+) costs (\d+\.\d+)", passage)
        ]

    sold = [(item, f"{n}.50") for n, item in enumerate(NAMES) for _ in range(2)]
    text = scattered([f"{item} costs {price} here." for item, price in sold], gap=150)
    done = Finder(value=lines).extract(text, list[Line])
    assert [(it.item, str(it.price)) for it in done.value] == sold


def test_records_that_share_a_quote_on_a_border_are_all_kept():
    class Sale(BaseModel):
        who: lr.Quote
        item: str

    def sales(passage):
        found = re.findall(r"Dr (\w+) bought (\w+), (\w+) and (\w+)", passage)
        return [{"who": who, "item": it} for who, *items in found for it in items]

    text = scattered([f"Dr {it} bought tea, jam and ham." for it in NAMES * 2], gap=150)
    sold = Finder(value=sales).extract(text, list[Sale]).value
    assert [it.model_dump() for it in sold] == sales(text)


def test_the_lists_in_a_map_and_in_a_union_are_gathered_too():
    model = Finder(value=lambda passage: {"doctors": re.findall(NAME, passage)})
    assert model.extract(story(), dict[str, list[lr.Quote]]).value == {"doctors": NAMES}
    assert Finder(value=NAME).extract(story(), list[int] | list[str]).value == NAMES
    with pytest.raises(lr.ConstraintError, match="part of a tuple"):
        model.extract(story(), tuple[str, list[str]])


def test_a_dense_passage_is_not_cut_at_the_first_bound():
    text = " ".join(f"Dr {it}{n}x." for n in "abcd" for it in NAMES)
    assert Finder(names=NAME).extract(text, People).value.names == re.findall(NAME, text)


def test_a_quote_that_is_passed_over_in_most_passages_is_kept_only_if_the_model_is_sure():
    model = Finder(names=lambda it: re.findall(NAME, it) + ["river"] * ("Dilo" in it))
    assert "river" in model.extract(story(NAMES, 3) + filler(9000), People).value.names
    model.chance = 0.5
    assert model.extract(story(NAMES, 3) + filler(9000), People).value.names == NAMES


def test_sets_labels_and_maps_have_each_value_once():
    class Notes(BaseModel):
        names: set[lr.Quote]
        moods: list[Literal["calm", "glad"]]
        lengths: dict[str, int]

    def lengths(passage):
        return {it: len(it) for it in re.findall(NAME, passage)}

    model = Finder(names=NAME, moods=lambda _: ["calm"], lengths=lengths)
    notes = model.extract(story(NAMES * 2), Notes).value
    assert notes == Notes(names=set(NAMES), moods=["calm"], lengths=dict.fromkeys(NAMES, 4))


def test_a_field_comes_from_its_best_passages_and_little_else_is_read():
    text = scattered(["The tenant is Ada now.", "The term begins on 2027-08-31 then."], 40_000)
    model = lease_reader()
    schema = Lease.model_json_schema()
    del schema["properties"]["pet"]
    done = model.extract(text, lr.json_schema(schema))
    assert done.value == {"tenant": "Ada", "start": "2027-08-31"}
    assert text[slice(*done.spans["/start"])] == "2027-08-31"
    assert done.value["tenant"].start == text.index("Ada") and len(model.requests) <= 2


def test_it_reads_on_while_a_field_is_null():
    text = scattered(["The tenant is Ada now.", "Nothing.", "She owns a cat too."], 9000)
    assert lease_reader().extract(text, Lease).value == Lease(tenant="Ada", start=None, pet="cat")


def test_a_date_far_away_shows_how_to_read_another():
    for evidence, day in ("25/12/2020", date(2022, 5, 4)), ("12/25/2020", date(2022, 4, 5)):
        text = f"The tenant is Ada. The term begins on 04/05/2022 then. {filler(9000)} {evidence}"
        assert lease_reader().extract(text, Lease).value.start == day


def test_a_required_value_that_no_span_fits_is_an_error():
    with pytest.raises(lr.ConstraintError, match="no span of the text fits the answer"):
        Finder().extract(filler(5000), lr.Quoted[date])


def test_bounds_hold_for_the_whole_list():
    def bounded(**bounds):
        return Annotated[list[lr.Quote], Field(**bounds)]

    assert Finder(value=NAME).extract(story(), bounded(min_length=20)).value == NAMES
    with pytest.warns(lr.LlamarailWarning, match="takes 3 items, so the surest of the 25"):
        assert len(Finder(value=NAME).extract(story(), bounded(max_length=3)).value) == 3
    contains = {"type": "array", "items": {"type": "string"}, "contains": {"const": "Zed"}}
    with pytest.raises(lr.OutputError, match="together do not match"):
        Finder(value=NAME).extract(story(), lr.json_schema(contains))


def test_validators_see_the_whole_and_a_retry_asks_only_the_passage_at_fault():
    def proper(name):
        assert name != "Dilo", "not a name"
        return name

    class Proper(BaseModel):
        names: list[Annotated[lr.Quote, AfterValidator(proper)]]

        @field_validator("names")
        @classmethod
        def many(cls, names):
            assert len(names) > 20
            return names

    def names(passage):
        is_corrected = "not a name" in model.requests[-1].messages[-1]["content"]
        return [it for it in re.findall(NAME, passage) if not (is_corrected and it == "Dilo")]

    model = Finder(names=names)
    with pytest.raises(lr.OutputError, match="not a name"):
        model.extract(story(), Proper)
    first = len(model.requests)
    assert model.extract(story(), Proper, retries=2).value.names == [
        it for it in NAMES if it != "Dilo"
    ]
    assert len(model.requests) <= 2 * first + 2


@pytest.mark.parametrize("fault", [LongPromptError, lr.TruncatedError])
def test_a_passage_that_fails_is_split_and_then_named(fault, tmp_path):
    def names(passage, longest):
        if "Dilo" in passage and len(passage) > longest:
            raise fault("it went wrong")
        return re.findall(NAME, passage)

    assert Finder(names=lambda it: names(it, 500)).extract(story(), People).value.names == NAMES
    pages = [["Dr Bana spoke."], *[[filler(70)] * 20] * 2, ["Dr Dilo spoke."]]
    with pytest.raises(fault, match=r"characters [\d,]+ to [\d,]+ of .*a.pdf, on page [34].*wrong"):
        Finder(names=lambda it: names(it, 0)).extract(write_pdf(tmp_path / "a.pdf", pages), People)


def test_scanned_pages_are_read_as_pictures_beside_the_text(tmp_path):
    def names(passage):
        pictures = model.requests[-1].messages[-1].get("images", ())
        return re.findall(NAME, passage) + ["Scanned"] * 2 * len(pictures)

    model = Finder(value=names)
    path = write_pdf(tmp_path / "a.pdf", [["Dr Bana spoke."], None, None, ["Dr Dilo spoke."]])
    assert model.extract(path, list[str]).value == ["Bana", *["Scanned"] * 4, "Dilo"]


def test_a_union_is_decided_first_and_its_list_is_then_gathered():
    class Story(BaseModel):
        kind: Literal["story"]
        names: list[lr.Quote]

    class Bill(BaseModel):
        kind: Literal["bill"]

    done = Finder(kind=lambda _: "story", names=NAME).extract(story(), Story | Bill)
    assert done.value == Story(kind="story", names=NAMES)


def test_nested_and_optional_parts_make_a_valid_whole():
    names = {"type": "array", "items": {"type": "string", "x-quote": True}}
    inner = {"names": names, "pet": {"type": "string"}}
    cast = {"type": ["object", "null"], "properties": inner, "required": ["names"]}
    schema = {"type": "object", "properties": {"a/b": cast}, "required": ["a/b"]}
    model, constraint = Finder(names=NAME, pet=r"owns a (\w+)"), lr.json_schema(schema)
    done = model.extract(story(), constraint)
    jsonschema.validate(json.loads(done.text), schema)
    assert done.value == {"a/b": {"names": NAMES}} and "/a~1b/names/24" in done.spans
    assert model.extract(filler(3000), constraint).value == {"a/b": None}


def test_what_is_not_json_comes_from_the_passages_that_match_the_instruction():
    model, text = Scripted("AB-12"), scattered(["Hello.", "The reference is AB-12."], 9000)
    assert model.extract(text, lr.regex(r"\w\w-\d+"), instruction="The reference?").value == "AB-12"
    assert "AB-12" in model.requests[0].user_text
    with pytest.raises(lr.ConstraintError, match="not a repeat"):
        model.extract(text, lr.repeat(lr.Quote))


def test_a_long_example_is_shown_as_passages_with_their_own_answers():
    model = Finder(names=NAME)
    example = story(seed=1) + filler(2000), People(names=NAMES)
    model.extract(story(), People, examples=[example], describe=False)
    *turns, _ = (it["content"] for it in model.requests[0].messages)
    shown = [
        (text, json.loads(said)["names"])
        for text, said in zip(turns[::2], turns[1::2], strict=True)
    ]
    assert all(len(text) <= 1000 and names == re.findall(NAME, text) for text, names in shown)
    assert {bool(names) for _, names in shown} == {True, False}


@pytest.mark.parametrize("label", [["Bana", "Doctor Beru"], ["nobody"]])
def test_a_long_example_counts_though_its_text_lacks_an_item(label):
    model = Finder(value=NAME)
    model.extract(story(), list[str], examples=[(story(seed=1), label)])
    assert label[0] in model.requests[0].messages[1]["content"]


def test_a_short_text_is_one_request_as_in_complete():
    model, text = lease_reader(), "The tenant is Ada."
    assert model.extract(text, Lease) == model.complete(text, Lease)
    assert model.requests[0].messages == model.requests[1].messages


@pytest.mark.parametrize(
    ("document", "options", "cause"),
    [(" ", {}, "is empty"), (b"x", {}, "not bytes"), ("x", {"source": "x"}, "takes no source")],
)
def test_bad_input_is_refused(document, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        Finder().extract(document, People, **options)


def test_a_notebook_shows_the_marks_and_text_stays_text():
    html = Finder(names=NAME).complete("😀 <b>Dr Bana</b> &amp;", People)._repr_html_()
    assert re.search(r"😀 &lt;b&gt;Dr <mark [^>]*>Bana</mark>&lt;/b&gt; &amp;amp;", html)


@pytest.mark.parametrize("name", ["auto", *slow("llama-server", "ollama")])
def test_a_text_past_the_context_on_each_back_end(request, name):
    class Facts(BaseModel):
        begins: lr.Quoted[date]
        amounts: list[lr.Quoted[Decimal]]

    text = f"It costs 12.50 now. {filler(12_000)} It begins on 31 August 2027. {filler(900)}"
    with open_backend(request, name) as model:
        with pytest.raises(lr.BackendError, match="context"):
            model.complete(text, Facts)
        for done in model.extract(text, Facts), asyncio.run(model.aextract(text, Facts)):
            assert done.value.begins == date(2027, 8, 31) and 0 < done.confidence["/begins"] <= 1
            assert text[slice(*done.spans["/begins"])] == "31 August 2027"
            amounts = [it for at, it in done.spans.items() if at != "/begins"]
            assert [Decimal(text[slice(*it)]) for it in amounts] == done.value.amounts != []


def test_a_passages_grammar_is_freed_without_the_cycle_collector():
    def alive():
        return sum(type(it) is Spans for it in gc.get_objects())

    model = Finder(names=NAME)
    gc.collect()
    gc.disable()
    try:
        before = alive()
        model.extract(story(), People)
        model.requests.clear()
        assert alive() - before < 3
    finally:
        gc.enable()


def test_the_name_of_a_file_is_not_taken_for_its_text(tmp_path):
    (path := tmp_path / "lease.txt").write_text("The tenant is Ann.")
    with pytest.raises(TypeError, match="names a file: pass Path"):
        lease_reader().extract(str(path), Lease)


@pytest.mark.parametrize(
    ("extra", "is_refused"), [({"type": "integer"}, True), (True, False), (False, False)]
)
def test_extra_keys_that_are_asked_for_are_not_dropped(extra, is_refused):
    properties = {"tenant": {"type": "string"}}
    schema = lr.json_schema(
        {"properties": properties, "type": "object", "additionalProperties": extra}
    )
    with pytest.raises(lr.ConstraintError, match="extra keys") if is_refused else nullcontext():
        done = lease_reader().extract(scattered(["The tenant is Ann."]) + filler(3000), schema)
        assert done.value == {"tenant": "Ann"}
