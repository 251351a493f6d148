"""The config's JSON Schema, for editors. `make schema` writes it to configs/.

slurmbench reads each scalar as text and lets the key decide its type. An editor's YAML parser
guesses the type first, so the schema has to accept those guesses too.
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from slurmbench._config.schema import config_model
from slurmbench._kinds import KINDS
from slurmbench._model.section import AnyCase, as_list

FILE_NAME = "slurmbench.schema.json"


def _in_any_case(words: list[str]) -> JsonSchemaValue:
    spellings = ("".join(f"[{letter}{letter.upper()}]" for letter in word) for word in words)
    return {"type": "string", "pattern": f"^({'|'.join(spellings)})$"}


class _ForEditors(GenerateJsonSchema):
    def str_schema(self, schema: Any) -> JsonSchemaValue:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def bool_schema(self, schema: Any) -> JsonSchemaValue:
        return {"anyOf": [{"type": "boolean"}, _in_any_case(["yes", "no", "on", "off"])]}

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        strict = super().function_before_schema(schema)
        validator = schema["function"]["function"]
        if validator is as_list:
            return {"anyOf": [strict, strict["items"]]}
        if validator is AnyCase.func:
            words = [word for choice in strict.get("anyOf", [strict]) for word in choice.get("enum", [])]
            return {"anyOf": [strict, _in_any_case(words)]}
        return strict

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def render() -> str:
    schema = config_model(KINDS).model_json_schema(schema_generator=_ForEditors)
    header = {"$schema": _ForEditors.schema_dialect, "title": "slurmbench config"}
    return json.dumps(header | schema | header, indent=2) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(render(), encoding="utf-8")
