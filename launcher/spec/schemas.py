"""JSON Schemas for editors, generated from the models."""

from typing import Any

from launcher.spec.infra import Infra
from launcher.spec.job import Steering


def json_schema(spec: str) -> dict[str, Any]:
    schema = (Infra if spec == "infra" else Steering).model_json_schema()
    if spec == "infra":
        schema["properties"]["network"]["anyOf"].insert(0, {"type": "string"})
        schema["properties"]["$schema"] = {"type": "string"}
    else:
        schema["properties"]["env"]["additionalProperties"] = {"type": ["string", "number", "boolean"]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema
