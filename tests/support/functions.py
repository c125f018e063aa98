"""Two functions, and their schemas, in the shapes that OpenAI's requests have."""

CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 12}},
    "required": ["city"],
}
MINUTES = {
    "type": "object",
    "properties": {"minutes": {"$ref": "#/$defs/Count"}},
    "required": ["minutes"],
    "$defs": {"Count": {"type": "integer", "minimum": 1, "maximum": 60}},
}
PARAMETERS = {"weather": CITY, "timer": MINUTES}
FUNCTIONS = [{"name": name, "parameters": schema} for name, schema in PARAMETERS.items()]
TOOLS = [{"type": "function", "function": function} for function in FUNCTIONS]
