"""Chats as people send them. Each word in capitals must reach the model."""

import json
import re


def said(role, content, **fields):
    return {"role": role, "content": content, **fields}


def called(identity, name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": identity, "type": "function", "function": function}


QUESTION = said("user", "QUESTION")
STOCK, PRICE = called("call_a1b2", "STOCK", SKU="ITEM"), called("call_c3d4", "PRICE", UNIT="EURO")
CHATS = {
    "plain": [QUESTION],
    "system": [said("system", "RULES"), QUESTION],
    "developer": [said("developer", "RULES"), QUESTION],
    "tool history": [
        QUESTION,
        said("assistant", None, tool_calls=[STOCK]),
        said("tool", "THREE", tool_call_id=STOCK["id"]),
    ],
    "parallel calls": [
        said("system", "RULES"),
        QUESTION,
        said("assistant", "LOOKING", tool_calls=[STOCK, PRICE]),
        said("tool", "THREE", tool_call_id=STOCK["id"]),
        said("tool", "NINE", tool_call_id=PRICE["id"]),
        said("assistant", "SUMMARY"),
        said("user", "AGAIN"),
    ],
    "out of turn": [
        said("system", "RULES"),
        said("developer", "MORE"),
        said("assistant", "GREETING"),
        said("user", "FIRST", name="NAME"),
        said("user", "SECOND"),
        said("system", "LATE"),
        said("critic", "REMARK"),
        QUESTION,
    ],
    "broken call": [
        QUESTION,
        said("assistant", "", function_call={"name": "STOCK", "arguments": '{"SKU": '}),
        said("function", "FAULT", name="STOCK"),
    ],
}


def lost_from(prompt, chat):
    return [word for word in re.findall(r"[A-Z]{3,}", json.dumps(chat)) if word not in prompt]
