"""What may be quoted, and which place a quote gets where the source has several."""

import json
import re
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model

import llamarail as lr
from tests.support.scripted import Scripted, writable

NAMES = "Mira rang. Then Olaf rang Mira, and Mira hung up."
STARTS = [it.start() for it in re.finditer("Mira|Olaf", NAMES)]
LISTED = ["Mira", "Olaf", "Mira", "Mira"]


class Dose(BaseModel):
    drug: lr.Quote
    amount: lr.Quote


class Caller(BaseModel):
    name: lr.Quote
    role: Literal["caller"]


class Called(BaseModel):
    name: lr.Quote
    role: Literal["called"]


@pytest.mark.parametrize(
    ("source", "taken", "refused"),
    [
        ("Give 2.5 mg now", ["2.5 mg", "mg"], ["5 mg", "2", ".5"]),
        ("12,480 at -5 C, 1/2 of .75", ["12,480", "-5", "1/2", ".75"], ["480", "5", "2", "75"]),
        ("Rooms 1,2,3 on 22/12/2017", ["2", "2017"], ["201"]),
        ("17,90210\nAnn,34,120", ["90210", "34", "120"], ["902"]),
        ("อยู่ที่กรุงเทพ", ["กรุงเทพ"], ["\u0e48กรุงเทพ", "อย"]),
        ("cafe\u0301 👨\u200d👩\u200d👧🇩🇪🇫🇷", ["cafe\u0301", "🇩🇪"], ["cafe", "👨", "🇪🇫"]),
        ("민수는 부산에서는", ["민수", "부산", "부산에서"], ["민", "산에서"]),
        ("وبالقاهرة", ["القاهرة", "قاهرة"], ["هرة"]),
        ("ובירושלים", ["ירושלים"], ["שלים"]),
    ],
)
def test_where_a_quote_may_start_and_end(source, taken, refused):
    quote = lr.typed(lr.Quote, source=source)
    allowed = [it for it in taken + refused if quote.matches(json.dumps(it, ensure_ascii=False))]
    assert allowed == taken


@pytest.mark.parametrize(
    "constraint",
    [
        lr.typed(list[lr.Quote]),
        lr.typed(list[Annotated[lr.Quote, Field(pattern="^[A-Z]")]]),
        lr.json_schema({"type": "array", "items": {"type": "string", "x-quote": True}}),
    ],
)
def test_a_lists_items_take_successive_places(constraint):
    done = Scripted(json.dumps(LISTED)).complete(NAMES, constraint)
    assert [it.start for it in done.value] == [start for start, _ in done.spans.values()] == STARTS
    assert done.value[2].places == [(it, it + 4) for it in STARTS if NAMES[it] == "M"]
    later = Scripted('["Olaf", "Mira"]').generate(NAMES, constraint)
    assert [it.start for it in later] == STARTS[1:3]


def test_so_do_those_of_a_repeat_and_of_a_union():
    done = Scripted(", ".join(map(json.dumps, LISTED))).complete(
        NAMES, lr.repeat(lr.Quote, separator=", ")
    )
    assert [it.start for it in done.value] == [done.spans[f"/{n}"][0] for n in range(4)] == STARTS
    people = json.dumps([{"name": name, "role": "called"} for name in LISTED])
    found = lr.typed(list[Caller | Called], source=NAMES).parse(people)
    assert [it.name.start for it in found] == STARTS


def test_redaction_leaves_no_wrapped_mention_behind():
    text = "Ann Lee met Bo. Bo knew Ann\r\nLee and Ann\u00a0Lee."
    names = Scripted(json.dumps(["Ann Lee"] * 3)).generate(text, list[lr.Quote])
    assert names == ["Ann Lee", "Ann\r\nLee", "Ann\u00a0Lee"]
    assert all(it.places == [(each.start, each.end) for each in names] for it in names)


def test_an_objects_fields_take_the_places_nearest_each_other():
    text = "Aspirin, 5 mg. Codeine, 5 mg. Later Aspirin, 10 mg."
    doses = [("Codeine", "5 mg"), ("Aspirin", "10 mg")]
    for drug, amount in doses:
        dose = lr.typed(Dose, source=text).parse(json.dumps({"drug": drug, "amount": amount}))
        assert text[dose.drug.start : dose.amount.end] == f"{drug}, {amount}"


@pytest.mark.parametrize(
    ("key", "note", "line"),
    [("total", None, 1), ("subtotal", None, 0), ("x", "the cash that was handed over", 2)],
)
def test_a_lone_field_takes_the_place_nearest_its_name_and_description(key, note, line):
    text = "Subtotal: 9.00\nTotal: 9.00\nCash: 9.00\nThe end of the bill"
    bill = create_model("Bill", **{key: (lr.Quoted[float], Field(description=note))})
    start, _ = Scripted(f'{{"{key}": 9.00}}').complete(text, bill).spans[f"/{key}"]
    assert text.count("\n", 0, start) == line


def test_a_field_does_not_take_the_description_of_its_namesake():
    def part(note):
        return create_model(note, x=(lr.Quoted[float], Field(description=note))) | None

    bill = create_model("Bill", sum=(part("subtotal"), ...), paid=(part("cash"), ...))
    text = "Subtotal: 9.00\nThe middle of the bill\nCash: 9.00"
    done = Scripted('{"sum": null, "paid": {"x": 9.00}}').complete(text, bill)
    assert done.spans["/paid/x"][0] == text.rindex("9.00")


def test_an_instruction_is_shown_and_never_quoted():
    options = {"instruction": "Name the sender, such as Jane Doe."}
    assert "Jane Doe.\n\nFrom Bo." in Scripted().render("From Bo.", lr.Quote, **options)
    assert not writable("From Bo.", lr.Quote, **options).matches('"Jane Doe"')
    assert Scripted('"Bo"').complete("From Bo.", lr.Quote, **options).spans == {"": (5, 7)}


def test_a_tools_result_follows_the_users_message_in_the_source():
    call = {"id": "c1", "function": {"name": "look_up", "arguments": "{}"}}
    chat = [
        {"role": "user", "content": "My number?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "4821"},
    ]
    assert Scripted('"4821"').chat(chat, output=lr.Quote).spans == {"": (12, 16)}


def test_a_batch_takes_a_source_for_each_row():
    model = Scripted('"Bo"', '"Cy"', '"Di"')
    rows = model.batch(["Is it Bo?", "Is it Cy?", "Di"], lr.Quote, source=iter(["Bo", None]))
    assert [next(rows).value.start, next(rows).value.start] == [0, 6]
    with pytest.raises(ValueError, match="fewer items than prompts"):
        next(rows)


def test_a_pattern_over_a_huge_source_is_refused():
    with pytest.raises(lr.ConstraintError, match="too large"):
        lr.typed(Annotated[lr.Quote, Field(pattern="^[a-z ]+$")], source="ab cd " * 200_000)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("It was signed by Ann\r\nLee on Friday.", "It was signed by Ann Lee on Friday."),
        ("It is an inter-\nnational firm.", "It is an international firm."),
        ("Ask for Ms Smith-\nJones.", "Ask for Ms Smith-Jones."),
        ("Thanks for your help\nAnn Lee", None),
        ("Ann Lee\n12 High Street\nTOTAL DUE NOW\nThank you.", None),
        ("We need these things\n- a pen\nTo: all of us\n\nThat is all.", None),
    ],
)
def test_the_model_sees_a_wrapped_sentence_on_one_line(text, shown):
    assert (shown or text) in Scripted().render(text, lr.Quote)
    assert text in Scripted().render(text, str)
    assert text in Scripted().render(text, lr.Quote, describe=False)
