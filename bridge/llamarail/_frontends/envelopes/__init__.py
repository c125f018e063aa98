"""The forms in which other APIs send tools and schemas."""
