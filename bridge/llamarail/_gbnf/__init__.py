"""Reads llama.cpp's grammar syntax."""
