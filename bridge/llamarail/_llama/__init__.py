"""The parts that touch llama-cpp-python."""
