"""Random walks through the masks."""

from functools import cache

from llamarail._engine.closing import Closer
from llamarail._engine.vocabulary import byte_vocabulary


def random_walk(constraint, vocab, rng, max_tokens=120, pick=None):
    """A finished text: up to `max_tokens` random tokens, then the shortest way to the end."""
    matcher = constraint.matcher(vocab)
    text = b""
    for _ in range(max_tokens):
        allowed = matcher.allowed_tokens()
        assert allowed, f"dead end after {text!r}"
        if matcher.is_accepting and rng.random() < 0.15:
            break
        token = (pick or _pick)(allowed, vocab, rng)
        assert matcher.accept_token(token), f"the mask allows {token} after {text!r} in vain"
        text += vocab.pieces[token]
        if matcher.is_finished:
            return text.decode()
    for token in Closer(matcher)._plan():
        assert matcher.accept_token(token), f"the ending of {text!r} is refused"
        text += vocab.pieces[token]
    assert matcher.accept_token(vocab.eos_ids[0]), f"{text!r} cannot end"
    return text.decode()


def repetitive_walk(constraint, rng):
    """A walk byte by byte that copies from its own text wherever the masks let it."""
    text = bytearray()

    def pick(allowed, vocab, rng):
        echoes = [text[at + 1] for at in range(len(text) - 1) if text[at] == text[-1]]
        liked = [byte for byte in [*echoes * 4, *b'ab01",,:[{'] if byte in allowed]
        token = rng.choice(liked if liked and rng.random() < 0.93 else allowed)
        text.extend(vocab.pieces[token])
        return token

    return random_walk(constraint, byte_vocabulary(), rng, rng.choice([10, 40, 120]), pick)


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
