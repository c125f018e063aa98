"""Models behind Ollama's HTTP server, and in its store."""
