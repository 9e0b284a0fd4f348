"""Constraints for tests and the benchmark. This needs neither jsonschema nor the SDKs."""

# The demo model knows no JSON, so every part of this has an end that it cannot miss.
REPORT = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 24},
        "sky": {"enum": ["clear", "cloudy", "foggy"]},
        "degrees": {"type": "integer", "minimum": -50, "maximum": 50},
        "windy": {"type": "boolean"},
        "notes": {
            "type": "array",
            "items": {"type": "string", "maxLength": 30},
            "minItems": 2,
            "maxItems": 3,
        },
    },
    "required": ["city", "sky", "degrees", "windy", "notes"],
    "additionalProperties": False,
}


def response_format(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def strict_tool(name, schema):
    return {"type": "function", "function": {"name": name, "parameters": schema, "strict": True}}
