"""`learn` and `evaluate` on rows that are documents."""

import json
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

import llamarail as lr
from tests.support.documents import Finder, filler, scattered, write_pdf

pytestmark = pytest.mark.filterwarnings("ignore:Every row is flagged")
FROZEN = Path(__file__).parent / "version-2.json"
NAME_OR_NOT = r"(?:Dr|saw) (\w+)"


class Story(BaseModel):
    place: Literal["sea", "hill"]
    names: list[lr.Quote]


def labelled(seed):
    names = [f"{letter}{'aeiou'[seed % 5]}n{'klmnp'[seed // 5]}" for letter in "BCDF"]
    place, words = [("sea", "Waves rocked the boats."), ("hill", "Sheep climbed uphill.")][seed % 2]
    lines = [
        f"Dr {name} saw {thing} there. {words * 9}"
        for name, thing in zip(names, ["it", "them", "us", "one"], strict=True)
    ]
    return scattered(lines, 900, seed) + filler(2500), Story(place=place, names=names)


def model():
    """It lists pronouns beside the names, and always answers "sea"."""
    return Finder(names=NAME_OR_NOT, place=lambda _: "sea")


def test_wrong_items_and_labels_are_learned_away(tmp_path):
    learned = model().learn(map(labelled, range(8)), Story, max_error=0.1)
    learned.save(tmp_path / "task.json")
    text, right = labelled(9)
    assert model().extract(text, Story).value != right and learned.report.score > 0.9
    for task in learned, lr.Learned.load(tmp_path / "task.json"), lr.Learned.load(FROZEN):
        done = model().extract(text, Story, learned=task)
        assert done.value == right and done.needs_review
        assert [text[slice(*it)] for it in done.spans.values()] == right.names
        assert model().generate(text, Story, learned=task) == right
    assert json.loads((tmp_path / "task.json").read_bytes())["version"] == 2


def test_a_task_of_short_rows_reads_a_long_text_in_passages_and_flags_it():
    rows = [
        (f"Dr {it}a came.", Story(place="sea", names=[f"{it}a"])) for it in "BCDFGHJKLMNPQRSTVW"
    ]
    learned = model().learn(rows, Story, max_error=0.5)
    assert model().extract("Dr Za came.", Story, learned=learned).needs_review is False
    done = model().extract(scattered(["Dr Xa came.", "Dr Ya came."], 9000), Story, learned=learned)
    assert done.value.names == ["Xa", "Ya"] and done.needs_review


def test_evaluate_reads_a_path_as_extract_does(tmp_path):
    text, right = labelled(0)
    (tmp_path / "a.txt").write_text(text)
    reader = Finder(names=r"Dr (\w+)", place=lambda _: "sea")
    assert reader.evaluate([(tmp_path / "a.txt", right)], Story).score == 1
    assert max(len(it.user_text) for it in reader.requests) < 1100


def test_scans_are_scored_one_by_one_and_a_saved_task_holds_no_file(
    tmp_path,
):
    reader = Finder(value=lambda _: ["Scanned"])
    rows = [
        (write_pdf(tmp_path / f"{count}.pdf", [None] * count), ["Scanned"] * count)
        for count in (1, 2)
    ]
    assert reader.evaluate(rows, list[str]).score == 1
    assert [len(it.messages[-1]["images"]) for it in reader.requests] == [1, 1, 1]
    reader.learn(rows, list[str]).save(tmp_path / "task.json")
    saved = json.loads((tmp_path / "task.json").read_bytes())["rows"]
    assert [list(row) for row in saved] == [["prompt", "label", "source"]] * 2
