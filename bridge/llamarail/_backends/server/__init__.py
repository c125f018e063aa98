"""Models behind llama.cpp's HTTP server."""
