"""OpenAI's requests and replies, read and written once: for `serve` and for the chat handler."""
