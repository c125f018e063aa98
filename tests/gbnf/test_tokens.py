"""Token rules, such as `<[7]>` and `!<|im_start|>`."""

import pickle
import random
import re

import numpy as np
import pytest

import llamarail as lr

# Tokens 3 and 5 of the test model are control tokens, and the first is <repo_name>.
GRAMMARS = [
    'root ::= <repo_name> [a-z ]* <[5]> "!"',
    "root ::= <[3]> (!<[5]>)* <[5]>",
    'root ::= "a" (!<[3-9,260]> | "bx") <[3,5-7]>{1,2}',
    "root ::= [^x]* <[260]> [0-9]",
]


@pytest.mark.parametrize("grammar", GRAMMARS)
def test_masks_and_the_export_agree_with_llama_cpp(judge, grammar):
    vocab, rng = lr.Vocabulary.from_llama(judge.llm), random.Random(grammar)
    constraint = pickle.loads(pickle.dumps(lr.gbnf(grammar)))
    # llama.cpp lets any control token, and any bytes, stand for text.
    texts = [
        token
        for token, piece in enumerate(vocab.pieces)
        if piece and piece.isascii() and b"\0" not in piece
    ]
    compared = [*texts, judge.eos, *[5] * ("<[5" in grammar)]
    for source in (grammar, constraint.to_gbnf()):
        matcher = constraint.matcher(vocab)
        with judge.load(source) as native:
            for _ in range(6):
                ours, theirs = matcher.allowed_tokens(), native.allowed_tokens()
                assert np.array_equal(*(np.intersect1d(it, compared) for it in (ours, theirs)))
                if not (allowed := [it for it in ours if it not in vocab.eos_ids]):
                    break
                named = [it for it in allowed if it < 10 or it == 260]
                plain = np.intersect1d(allowed, texts).tolist()
                token = rng.choice(rng.choice([named or plain, plain or named]))
                assert native.accept(token) and matcher.accept_token(token)


def test_text_cannot_forge_a_token(judge):
    matcher = lr.gbnf("root ::= <repo_name>").matcher(lr.Vocabulary.from_llama(judge.llm))
    assert matcher.allowed_tokens() == [3]


@pytest.mark.parametrize("engine", ["masks", "gbnf"])
def test_a_model_writes_a_named_token(llm, engine):
    form = lr.template("{mark}{n}", mark=lr.gbnf('root ::= "a" <repo_name>'), n=bool)
    done = lr.LlamaCpp(llm, engine=engine).complete("Is ice cold?", form)
    assert done.value["mark"] == "a<repo_name>" and done.text.startswith("a<repo_name>")


def test_llama_server_takes_a_named_token(llama_server):
    with lr.LlamaServer(llama_server) as model:
        text = model.generate("Hi", lr.gbnf('root ::= "a" <repo_name> [0-9]'))
        assert re.fullmatch("a<repo_name>[0-9]", text)
        with pytest.raises(lr.ConstraintError, match="not a single token"):
            model.generate("Hi", lr.gbnf("root ::= <no_such_token>"))


@pytest.mark.parametrize(
    ("grammar", "words"),
    [
        ("root ::= <no_such_token>", "<no_such_token> is not a single token"),
        ("root ::= <[99999]>", "outside the vocabulary of 49,152 tokens"),
        ("root ::= <|im_end|>", "ends a generation"),
    ],
)
def test_a_token_that_the_vocabulary_cannot_write_is_named(judge, grammar, words):
    with pytest.raises(lr.ConstraintError, match=re.escape(words)):
        lr.gbnf(grammar).matcher(lr.Vocabulary.from_llama(judge.llm))


@pytest.mark.parametrize(("read", "head"), [(lr.gbnf, "root ::="), (lr.lark, "start:")])
@pytest.mark.parametrize(
    ("token", "cause"),
    [("<a\ud800>", "lone surrogate"), ("<[9-3]>", "runs backwards"), ("<[7,]>", "expected token")],
    ids=["surrogate", "backwards", "comma"],
)
def test_a_bad_token_is_refused_with_its_line(read, head, token, cause):
    with pytest.raises(lr.ConstraintError, match=f"line 2.* of the grammar: .*{cause}"):
        read(f'\n{head} "a" {token}')


def test_without_a_vocabulary_only_names_have_a_text():
    assert lr.gbnf("root ::= <a> (!</a>)* </a>").matches("<a>so</a>")
    with pytest.raises(lr.ConstraintError, match=re.escape("match <[7]>: use matcher(vocab)")):
        lr.gbnf("root ::= <[7]>").matches("a")
    with pytest.raises(lr.ConstraintError, match="Ollama cannot enforce a token rule"):
        lr.gbnf("root ::= <a>").to_ollama_format()


def test_a_token_with_a_lone_surrogate_is_refused_at_its_place():
    with pytest.raises(lr.ConstraintError, match=r"(?s)(?=.*column 10).*lone surrogate"):
        lr.gbnf("root ::= <\ud800>")
