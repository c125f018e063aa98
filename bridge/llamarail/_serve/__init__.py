"""`llamarail serve`: OpenAI's chat completions over HTTP, as a thin layer over `achat`."""
