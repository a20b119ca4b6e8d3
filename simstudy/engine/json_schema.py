"""JSON Schema for configs, generated from their pydantic models."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema


class _AnyOfSchemaGenerator(GenerateJsonSchema):
    def tagged_union_schema(self, schema: Any) -> dict[str, Any]:
        """Emit `anyOf` for `oneOf`, since a value may match several alternatives of a sweepable option."""
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}


def build_model_schemas(models: Sequence[type[BaseModel]]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return a `$ref` to each model, and a root schema with their definitions."""
    references, definitions = models_json_schema(
        [(model, "validation") for model in models], title="simstudy", schema_generator=_AnyOfSchemaGenerator
    )
    root_schema = {"$schema": _AnyOfSchemaGenerator.schema_dialect, **definitions}
    return [references[model, "validation"] for model in models], root_schema
