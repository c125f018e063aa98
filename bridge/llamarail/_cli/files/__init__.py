"""The files that users hand to a command, and those that it writes."""
