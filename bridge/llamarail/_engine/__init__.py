"""Runs a grammar over a vocabulary: lowering, the token index and matchers."""
