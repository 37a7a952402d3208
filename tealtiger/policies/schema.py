"""The JSON Schema of policy files. `python -m tealtiger.policies.schema` prints it."""

import json
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from tealtiger.policies.context import Sections
from tealtiger.policies.origins import OriginsSection
from tealtiger.policies.registry import BUILT_IN, policy_class


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False


def policy_file_schema() -> dict[str, Any]:
    classes = {name: policy_class(name) for name in BUILT_IN}
    models: list[type[BaseModel]] = [*classes.values(), Sections, OriginsSection]
    _, schema = models_json_schema([(cls, "validation") for cls in models], schema_generator=_Untitled)
    definitions = schema["$defs"]
    for cls in classes.values():
        definitions[cls.__name__]["properties"]["action"]["enum"] = list(cls.effects)
    # With if/then an editor reports the mistake in one type, where oneOf would report every type's.
    by_type = [
        {
            "if": {"properties": {"type": {"const": name}}, "required": ["type"]},
            "then": {"$ref": f"#/$defs/{cls.__name__}"},
        }
        for name, cls in classes.items()
    ]
    policy = {"type": "object", "required": ["type"], "properties": {"type": {"enum": list(classes)}}}
    return {
        "$schema": GenerateJsonSchema.schema_dialect,
        "title": "TealTiger policy file",
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "$schema": {"type": "string"},
            "policies": {"type": "array", "items": {**policy, "allOf": by_type}},
            "state": {"$ref": "#/$defs/Sections"},
            "origins": definitions.pop("OriginsSection")["properties"]["origins"],
        },
        "$defs": definitions,
    }


if __name__ == "__main__":
    print(json.dumps(policy_file_schema(), indent=2, sort_keys=True))
