"""For batches against a scripted server that answers each prompt with the prompt in capitals."""

import csv
import json
from pathlib import Path

from tests.support.fake_server import llama_messages

CAPITALS = ("--regex", "[^a-z]+")


def shout(exchange):
    exchange.stream(llama_messages(exchange.body["prompt"].upper()))


def records(path="out"):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def values(path="out"):
    return [record.get("value") for record in records(path)]


def table(path="table.csv", separator=","):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=separator, strict=True))


def answering(*texts):
    """A script that gives these replies in turn."""
    replies = iter(texts)
    return lambda exchange: exchange.stream(llama_messages(next(replies)))


def schema(**properties):
    Path("s.json").write_text(json.dumps({"type": "object", "properties": properties}))
    return "--schema", "s.json"
