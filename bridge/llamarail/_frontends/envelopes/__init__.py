"""Reads the envelopes in which each API sends schemas, tools and the choice of a tool.

Those are OpenAI's chat and Responses APIs, Anthropic, MCP, Gemini, Bedrock and Ollama.
"""
