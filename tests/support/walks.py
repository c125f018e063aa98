"""Random walks through the masks."""

from functools import cache

import llamarail as lr
from llamarail._engine.closing import Closer


@cache
def byte_vocabulary():
    """One token for each byte, and an end token."""
    return lr.Vocabulary([bytes([byte]) for byte in range(256)] + [b""], [256])


def random_walk(constraint, vocab, rng, max_tokens=120):
    """A finished text: up to `max_tokens` random tokens, then the shortest way to the end."""
    matcher = constraint.matcher(vocab)
    text = b""
    for _ in range(max_tokens):
        allowed = matcher.allowed_tokens()
        assert allowed, f"dead end after {text!r}"
        if matcher.is_accepting and rng.random() < 0.15:
            break
        token = _pick(allowed, vocab, rng)
        assert matcher.accept_token(token), f"the mask allows {token} after {text!r} in vain"
        text += vocab.pieces[token]
        if matcher.is_finished:
            return text.decode()
    for token in Closer(matcher)._plan():
        assert matcher.accept_token(token), f"the ending of {text!r} is refused"
        text += vocab.pieces[token]
    assert matcher.accept_token(vocab.eos_ids[0]), f"{text!r} cannot end"
    return text.decode()


def _pick(allowed, vocab, rng):
    """Uniform choice would stay in the first string for ever, so favour the structure."""
    if len(allowed) <= 256 and rng.random() < 0.3:
        structural = [token for token in allowed if vocab.pieces[token] in (b'"', b",", b"]", b"}")]
        return rng.choice(structural or allowed)
    if len(allowed) > 256 and rng.random() < 0.3 and (quote := _quote(vocab)) in allowed:
        return quote
    token = rng.choice(allowed)
    return rng.choice(allowed) if vocab.pieces[token].isspace() else token


@cache
def _quote(vocab):
    return vocab.pieces.index(b'"') if b'"' in vocab.pieces else None
