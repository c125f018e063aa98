import textwrap

import pytest

import llamarail as lr
from llamarail._engine import program
from llamarail._engine.lowering import lower
from llamarail._engine.matcher import mask_of
from llamarail_jit.instructions import INSTRUCTIONS


def test_a_program_prints_as_its_module_says():
    listing = textwrap.indent(str(lower(lr.regex("a{2,5}")._compiled.bound_grammar)), "    ")
    assert listing in program.__doc__


def test_every_offset_and_address_leads_to_an_instruction():
    schema = {"properties": {"é": {"maxLength": 9}, "b": {"enum": ["x", "yz"]}}}
    lowered = lower(lr.json_schema(schema, extra_keys=True)._compiled.bound_grammar)
    instructions = dict(lowered.instructions())
    targets = set()
    for pc, (op, operands, branches, _) in instructions.items():
        named = [*zip(INSTRUCTIONS[op].operands, operands, strict=True)]
        for branch in branches:
            named += zip(INSTRUCTIONS[op].branch, branch, strict=True)
        targets |= {pc + value for name, value in named if name == "offset"}
        targets |= {value for name, value in named if name == "address"}
    assert set(lowered.entries) < targets <= instructions.keys()


def test_counts_share_masks_as_in_the_worked_example():
    matcher = lr.regex("a{100,5000}").matcher(lr.Vocabulary([b"a", b"a" * 9, b""], [2]))
    masks = [mask_of(matcher)]
    while matcher.accept_token(0):
        masks.append(mask_of(matcher))
    assert (len(masks), len(set(map(id, masks[1:])))) == (5001, 23)
    assert masks[57] is masks[1] and masks[2000] is masks[100]


@pytest.mark.parametrize(("pattern", "is_marked"), [("a.*b", True), ("^(ab|c)+$", False)])
def test_a_pattern_is_marked_where_it_takes_any_plain_text(pattern, is_marked):
    """The masks are the same without the mark, but each then walks the whole vocabulary."""
    string = lr.json_schema({"type": "string", "pattern": pattern, "maxLength": 500})
    assert ("PLAIN_RUN" in str(lower(string._compiled.bound_grammar))) == is_marked
