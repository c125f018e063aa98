"""The model may copy a value as the source spells it, and we respell it."""

import asyncio
import json
import pickle
import random
import re
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import AwareDatetime, BaseModel, Field, TypeAdapter

import llamarail as lr
from llamarail._chat.calls.support import tool_support
from llamarail._chat.jinja import JinjaTemplate
from llamarail._tasks.transcript import Piece
from llamarail._tasks.turn import Turn, reply_format
from tests.support.scripted import Scripted, writable
from tests.support.templates import source_of
from tests.support.walks import byte_vocabulary, random_walk

TEXT = "Ann\nLee paid $12,480.50 on 22/12/2017 at 3:45 pm, 2 hours late, for 1,200 "
TEXT += '"inter-\nnal" parts.'


class Bill(BaseModel):
    day: lr.Quoted[date]
    total: lr.Quoted[Decimal]


class Counted(BaseModel):
    value: int
    kind: Literal["count"]


class Named(BaseModel):
    value: str
    kind: Literal["name"]


@pytest.mark.parametrize(
    ("output", "written", "text"),
    [
        (int, " 1,200}", "1200"),
        (bool, ' "no"}', "false"),
        (bool, "true", "true"),
        (float, "$12,480.50", "12480.50"),
        (Decimal, '"$12,480.50"', "12480.50"),
        (date, '"22/12/2017"', '"2017-12-22"'),
        (date, '"2001-02-03"', '"2001-02-03"'),
        (time, '"3:45 pm"', '"15:45:00"'),
        (time, '"03:45:00"', '"15:45:00"'),
        (datetime, '"22/12/2017 at 3:45 pm"', '"2017-12-22T15:45:00"'),
        (timedelta, '"2 hours"', '"PT2H"'),
        (list[int], "[1,200, 1, 200]", "[1200, 1, 200]"),
        (dict[str, int], '{"1,200": "1,200", "": 1,200}', '{"1,200": 1200, "": 1200}'),
        (tuple[str, date], '["22/12/2017", "22/12/2017"]', '["22/12/2017", "2017-12-22"]'),
        (Any, '"1,200"', '"1,200"'),
        (Counted | Named, '{"value": "1,200", "kind": "name"}', None),
        (
            Counted | Named,
            '{"value": "1,200", "kind": "count"}',
            '{"value": 1200, "kind": "count"}',
        ),
        (lr.Quote, '"Ann Lee"', r'"Ann\nLee"'),
        (lr.Quote, r'"\"internal\" parts"', r'"\"inter-\nnal\" parts"'),
        (lr.Quote, '"inter-nal"', r'"inter-\nnal"'),
        (Annotated[lr.Quote, Field(pattern="^A")], '"Ann Lee"', r'"Ann\nLee"'),
        (lr.regex(r"\d+"), '1,200"}', "1200"),
        (lr.regex(r"[\d,]+"), "1,200", "1,200"),
        (lr.regex(r"\d\d:\d\d"), "3:45 pm", "15:45"),
        (lr.template("{n} on {d}", n=int, d=date), '1,200 on "22/12/2017"', '1200 on "2017-12-22"'),
        (lr.json_schema({"type": "string", "format": "time"}), '"3:45 pm"', '"15:45:00Z"'),
    ],
)
def test_what_is_written_is_respelled_even_in_a_stream(output, written, text):
    assert Scripted(written).complete(TEXT, output).text == (text or written)
    partials = list(Scripted(written).stream(TEXT, output))
    assert "".join(it.delta for it in partials) == partials[-1].text == (text or written)


@pytest.mark.parametrize(
    "output",
    [
        Bill,
        list[lr.Quote],
        tuple[Annotated[lr.Quote, Field(min_length=4, max_length=9)], time, timedelta],
        Annotated[lr.Quote, Field(pattern="^[A-Za-z ]+$", max_length=12)],
        Annotated[lr.Quote, Field(pattern="n", min_length=3, max_length=12)],
        list[Annotated[int, Field(gt=1000, le=2000)] | date],
        Annotated[set[lr.Quoted[int]], Field(max_length=2)],
        dict[Literal["a", "b"], lr.Quoted[datetime] | float],
        Annotated[dict[str, lr.Quoted[int]], Field(min_length=2)],
        Counted | Named,
    ],
)
@pytest.mark.parametrize("whitespace", ["spaced", "compact"])
def test_whatever_the_masks_allow_is_valid_once_respelled(output, whitespace):
    constraint, rng = lr.typed(output, whitespace=whitespace), random.Random(0)
    bound, allowed = constraint._compiled.bind(TEXT), writable(TEXT, constraint)
    for _ in range(30):
        done = Scripted(random_walk(allowed, byte_vocabulary(), rng, 30)).complete(TEXT, constraint)
        assert bound.parse(done.text) == done.value == TypeAdapter(output).validate_json(done.text)


def test_only_values_within_the_bounds_are_offered():
    later = Annotated[date, Field(gt=date(2020, 1, 1))]
    allowed = writable("From 22/12/2017 to 3 May 2021.", later)
    assert allowed.matches('"3 May 2021"') and not allowed.matches('"22/12/2017"')


def test_a_unique_item_has_no_second_spelling_that_could_hide_a_repeat():
    numbers = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True}
    members = {"all": numbers, "one": {"type": "integer", "minimum": 1}}
    allowed = writable(TEXT, lr.json_schema({"properties": members}))
    assert allowed.matches('{"all": [1200], "one": "1,200"}')
    assert not allowed.matches('{"all": [1200, "1,200"]}')


def test_a_text_with_nothing_to_respell_keeps_the_constraints_own_masks():
    constraint = lr.typed(Counted)
    assert writable("There are 36 of them.", constraint) is constraint._compiled


def test_the_arguments_of_a_call_are_respelled_and_traced():
    def pay(day: lr.Quoted[date], parts: int): ...

    written = '{"name": "pay", "arguments": {"day": "22/12/2017", "parts": 1,200}}'
    reply = Scripted(written).chat(TEXT, tools=[pay])
    assert reply.calls[0].arguments == {"day": date(2017, 12, 22), "parts": 1200}
    assert json.loads(reply.message["tool_calls"][0]["function"]["arguments"])["parts"] == 1200
    assert TEXT[slice(*reply.spans["/0/arguments/day"])] == "22/12/2017"
    assert reply.confidence.keys() == {"/0/arguments/day", "/0/arguments/parts", ""}
    assert list(Scripted(written).complete(TEXT, lr.tools([pay])).spans) == ["/arguments/day"]


def test_a_quoted_value_is_plain_and_has_a_span():
    done = Scripted('{"day": "22/12/2017", "total": "$12,480.50"}').complete(TEXT, Bill)
    assert done.value == Bill(day=date(2017, 12, 22), total=Decimal("12480.50"))
    assert {key: TEXT[a:b] for key, (a, b) in done.spans.items()} == {
        "/day": "22/12/2017",
        "/total": "12,480.50",
    }
    assert not writable(TEXT, Bill).matches('{"day": "2017-12-22", "total": 2}')


@pytest.mark.parametrize(
    "total",
    [
        lr.Quoted[Decimal],
        Annotated[Decimal, Field(json_schema_extra={"x-quote": True})],
        lr.Quoted[float],
    ],
)
def test_the_callback_and_the_exports_take_just_the_sources_values(total):
    constraint = pickle.loads(
        pickle.dumps(lr.typed(lr.Quoted[Decimal], source="1.250 or 3", locale="de"))
    )
    assert constraint.parse("1250") == 1250 and not constraint.matches("1.25")
    constraint = lr.typed(total, source="Pay $1,234.50 for 3.")
    for each in (constraint, lr.gbnf(constraint.to_gbnf())):
        assert [
            it for it in ("1234.5", "3", "234.5", "4", '"4"', "1,234.50") if each.matches(it)
        ] == [
            "1234.5",
            "3",
        ]
    judge = jsonschema.Draft202012Validator(constraint.to_ollama_format())
    assert judge.is_valid(1234.5) and not judge.is_valid(4)


@pytest.mark.parametrize(
    "build",
    [
        lambda: lr.typed(lr.Quoted[bool]),
        lambda: lr.typed(lr.Quoted[list[int]]),
        lambda: lr.json_schema({"type": "array", "x-quote": True}),
        lambda: lr.json_schema({"not": {"type": "number", "x-quote": True}}),
        lambda: lr.typed(lr.Quoted[date], source="No day is named."),
    ],
)
def test_what_cannot_be_quoted_is_refused(build):
    with pytest.raises(lr.ConstraintError, match="quote"):
        build()


@pytest.mark.parametrize("written", ['"04/05/2022"', '"2022-04-05"', '"2022-05-04"'])
@pytest.mark.parametrize(("locale", "month"), [("en_GB", 5), ("en-US", 4)])
def test_a_locale_settles_a_date_however_the_model_writes_it(written, locale, month):
    by_option = Scripted(written).complete("Due 04/05/2022", date, locale=locale)
    by_type = Scripted(written).complete("Due 04/05/2022", lr.typed(date, locale=locale))
    assert by_option.value.month == by_type.value.month == month
    assert by_option.confidence[""] == (1 if written in ('"04/05/2022"', by_option.text) else 0.8)


@pytest.mark.parametrize(
    ("prompt", "output", "written"),
    [
        ("Wake me at 7pm. No, 7 in the morning.", time, '"07:00:00"'),
        ("Open from nine till 9 pm.", time, '"09:00:00"'),
        ("We shut at 9 pm.", lr.regex(r"\d\d:\d\d"), "09:00"),
        ("Sent 03/04/2022, paid 25/04/2022, ordered on March 4th.", date, '"2022-03-04"'),
        ("See sections 3,4. The pH is 7.125.", float, "7.125"),
        ("Las Vegas: $3.459", float, "3.459"),
        ('{"lat": 48.137, "city": "La Paz"}', float, "48.137"),
        ("Sort [300,100,200]", lr.typed(list[int], whitespace="compact"), "[300,100,200]"),
    ],
)
def test_an_answer_that_may_be_right_is_left_alone(prompt, output, written):
    assert Scripted(written).complete(prompt, output).text == written


def test_a_short_year_takes_the_century_that_fits():
    born = Annotated[lr.Quoted[date], Field(lt=date(2020, 1, 1))]
    assert Scripted('"25/04/40"').generate("Born 25/04/40", born) == date(1940, 4, 25)


@pytest.mark.parametrize(
    ("prompt", "kind", "written"),
    [
        ("From 04/05/2022 to 05/04/2022, £5", date, '"05/04/2022"'),
        ("25/04/2022: 4.00", int, "4.00"),
    ],
)
def test_a_span_is_that_of_what_was_meant(prompt, kind, written):
    spans = Scripted(written).complete(prompt, lr.Quoted[kind]).spans
    assert prompt[slice(*spans[""])] == written.strip('"')


@pytest.mark.parametrize(
    ("prompt", "written", "output", "value"),
    [
        ("The bolt is 3.175 mm thick.", "3.175", float, 3.175),
        ("Der Preis ist 1.250 Euro.", "1.250", float, 1250),
        ("Paid £30 on 04/05/2022.", '"04/05/2022"', date, date(2022, 5, 4)),
    ],
)
def test_a_texts_language_or_currency_gives_a_guess_that_shows_its_doubt(
    prompt, written, output, value
):
    done = Scripted(written).complete(prompt, output)
    assert done.value == value and done.confidence[""] == 0.8


async def last_of(stream):
    return [partial async for partial in stream][-1].completion


@pytest.mark.parametrize(
    "call",
    [
        lambda model, *given: model.complete(*given),
        lambda model, *given: asyncio.run(model.acomplete(*given)),
        lambda model, *given: list(model.stream(*given))[-1].completion,
        lambda model, *given: asyncio.run(last_of(model.astream(*given))),
        lambda model, prompt, output: next(model.batch([prompt], output)),
    ],
)
def test_failing_that_the_model_is_asked_once(call):
    model = Scripted('["04/05/2022", 7, "06/07/2022"]', [Piece("5 April 2022", probability=0.6)])
    done = call(model, "From 04/05/2022 to 06/07/2022.", tuple[date, int, date])
    assert done.value == (date(2022, 4, 5), 7, date(2022, 6, 7))
    assert done.confidence == pytest.approx({"/0": 0.6, "/1": 1, "/2": 0.6, "": 0.36})
    assert model.requests[1].writable.matches("4 May 2022")


def test_a_scalar_gets_the_tokens_that_overlap_it_as_it_was_written():
    texts = ['{"a/~', '": ["', "x,", '", ', "1", ",2", "00", "], ", '"b": ', "null", "}"]
    chances = [0.99, 0.9, 0.8, 0.7, 0.6, 0.55, 0.52, 0.5, 0.4, 0.3, 0.2]
    pieces = [Piece(text, probability=it) for text, it in zip(texts, chances, strict=True)]
    members = {"a/~": {"prefixItems": [{"type": "string"}, {"type": "integer"}]}, "b": {}}
    done = Scripted(pieces).complete(TEXT, lr.json_schema({"properties": members}))
    assert done.value["a/~"] == ["x,", 1200]
    assert done.confidence["/a~1~0/0"] == pytest.approx(0.9 * 0.8 * 0.7)
    assert done.confidence["/a~1~0/1"] == pytest.approx(0.6 * 0.55 * 0.52 * 0.5)
    assert done.confidence["/b"] == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("locale", "error"), [("xx_YY", ValueError), ("", ValueError), (1, TypeError)]
)
def test_an_unknown_locale_is_refused(locale, error):
    with pytest.raises(error, match="locale"):
        lr.typed(date, locale=locale)
    with pytest.raises(error, match="locale"):
        Scripted().generate("Hi", date, locale=locale)


@pytest.mark.parametrize("template", ["Qwen2.5-7B-Instruct", "Qwen3-Coder", "gemma-4-31B-it"])
def test_a_call_in_the_models_own_syntax_is_respelled(template):
    def pay(day: date, parts: lr.Quoted[int]): ...

    jinja = JinjaTemplate(source_of(template))
    support = tool_support(jinja.with_tools, jinja.family, {}, ())
    reply = reply_format(Turn(TEXT, [pay], "required", False), lambda: support)
    assert not reply.is_generic
    allowed, rng = writable(TEXT, reply), random.Random(0)
    texts = (random_walk(allowed, byte_vocabulary(), rng, 200) for _ in range(500))
    written = re.sub(r"\d{4}-\d\d-\d\d", "22/12/2017", next(it for it in texts if "1,200" in it))
    (call,) = Scripted(written).generate(TEXT, reply).calls
    assert call.arguments == {"day": date(2017, 12, 22), "parts": 1200}


@pytest.mark.parametrize("output", [Decimal, lr.Quoted[Decimal]])
@pytest.mark.parametrize("written", ['"(1,234.50)"', '"1,234.50"', "1234.50", "-1,234.50"])
def test_an_amount_in_brackets_is_negative_and_in_doubt(output, written):
    done = Scripted(f" {written}}}").complete("Net income: (1,234.50)", output)
    assert done.value == Decimal("-1234.50") and done.confidence[""] <= 0.8


def test_an_amount_in_brackets_is_positive_for_a_type_that_has_no_sign():
    loss = Annotated[lr.Quoted[Decimal], Field(ge=0)]
    assert Scripted(' "1,234.50"}').generate("Loss: (1,234.50)", loss) == Decimal("1234.50")


@pytest.mark.parametrize("zone", ["IST", "(PT)", "London time", "Eastern", "Europe/Paris"])
def test_a_zone_with_no_known_offset_is_not_taken_for_utc(zone):
    text = f"The call is on 1 July 2027 at 3pm {zone}."
    assert lr.typed(lr.Quoted[datetime], source=text).matches('"2027-07-01T15:00:00"')
    with pytest.raises(lr.ConstraintError):
        lr.typed(lr.Quoted[AwareDatetime], source=text)


@pytest.mark.parametrize(
    "after", [" GET /api", "\nVAT 20%", " Central Station", " Greenwich Mean Time"]
)
def test_an_ordinary_word_after_a_time_is_no_other_zone(after):
    stamp = lr.typed(lr.Quoted[AwareDatetime], source=f"2023-12-25 14:30:00{after}")
    assert stamp.matches('"2023-12-25T14:30:00Z"')


@pytest.mark.parametrize(
    ("text", "written", "is_sure"),
    [("Amount: (100.00)\nQty 100", "100", True), ("Net loss (1,234.50)", "1234.50", False)],
)
def test_an_unsigned_number_keeps_its_sign_where_it_may_be_meant(text, written, is_sure):
    done = Scripted(f" {written}}}").complete(text, Decimal)
    assert done.value == Decimal(written) and (done.confidence[""] > 0.8) == is_sure
