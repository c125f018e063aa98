"""Reads regular expressions in the Python, ECMA-262 and Rust dialects into grammar nodes."""
