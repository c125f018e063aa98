"""The grammar: the one language that front ends build and that masks and exporters read."""
