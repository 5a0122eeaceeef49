"""Rewriting a tool's JSON Schema into one that a provider accepts, and reporting the changes.

The result may accept more than the original, never less. Calls are checked against the original.
"""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from pantheon.core.messages import Json, ToolDefinition
from pantheon.core.records import record
from pantheon.models.providers import PROVIDERS
from pantheon.models.wire import wire_name

MAX_RECURSION = 3
MAX_DEPTH = 40
MAX_NODES = 2000

_BOOKKEEPING = frozenset({"$defs", "definitions", "$schema", "$id", "$comment", "discriminator"})
_ONE_SCHEMA = frozenset(
    {"items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else"}
    | {"additionalItems", "unevaluatedItems", "unevaluatedProperties", "contentSchema"}
)
_SCHEMA_LISTS = frozenset({"anyOf", "oneOf", "allOf", "prefixItems", "items"})
_SCHEMA_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas"})
_NOT_AT_ROOT = ("not", "enum", "const", "if", "then", "else")
_GEMINI_KEYWORDS = frozenset(
    {"type", "description", "title", "nullable", "enum", "format", "default", "anyOf", "pattern"}
    | {"properties", "required", "items", "minItems", "maxItems", "minimum", "maximum"}
    | {"minLength", "maxLength", "minProperties", "maxProperties"}
)
_GEMINI_IN_WORDS = ("enum", "format", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number"}


def fit_schema(schema: Json, *, gemini: bool = False) -> tuple[Json, list[str]]:
    """Return the schema to send, and a sentence for each kind of change. `schema` is untouched."""
    rewrite = _Rewrite(schema)
    fitted = rewrite.as_object(rewrite.node(schema, (), 0))
    if gemini:
        fitted = rewrite.for_gemini(fitted)
    return fitted, list(dict.fromkeys(rewrite.changes))


class _Rewrite:
    def __init__(self, root: Json) -> None:
        self.changes: list[str] = []
        self._root = root
        self._nodes = 0

    def node(self, schema: Any, inside: tuple[str, ...], depth: int) -> Json:
        """Return a self-contained copy. `inside` holds the references being expanded."""
        if not isinstance(schema, dict):
            return {}
        if depth > MAX_DEPTH:
            self.changes.append(f"nesting is cut at {MAX_DEPTH} levels")
            return _outline(schema)
        self._nodes += 1
        fitted: Json = {}
        for key, value in schema.items():
            if key in _SCHEMA_MAPS and isinstance(value, dict):
                fitted[key] = {k: self.node(v, inside, depth + 1) for k, v in value.items()}
            elif key in _SCHEMA_LISTS and isinstance(value, list):
                fitted[key] = [self.node(each, inside, depth + 1) for each in value]
            elif key in _ONE_SCHEMA and isinstance(value, dict):
                fitted[key] = self.node(value, inside, depth + 1)
            elif key == "required" and not isinstance(value, list):
                self.changes.append("a `required` that is not a list is dropped")
            elif key not in _BOOKKEEPING:
                fitted[key] = value
        if "$ref" in fitted:
            fitted = _merge(self._follow(str(fitted.pop("$ref")), inside, depth), fitted)
        if "allOf" in fitted:
            self.changes.append("`allOf` is merged")
            for part in _as_list(fitted.pop("allOf")):
                fitted = _merge(part, fitted)
        if "array" in _as_list(fitted.get("type")) or "prefixItems" in fitted:
            self._give_items(fitted)
        return fitted

    def as_object(self, root: Json) -> Json:
        """Make the top level one plain object."""
        for keyword in ("oneOf", "anyOf"):
            if keyword in root:
                self.changes.append(f"a top-level `{keyword}` becomes one object")
                forms = [each for each in _as_list(root.pop(keyword)) if isinstance(each, dict)]
                root = _merge(_merge_alternatives([self.as_object(form) for form in forms]), root)
        for keyword in _NOT_AT_ROOT:
            if root.pop(keyword, None) is not None:
                self.changes.append(f"a top-level `{keyword}` is dropped")
        if root.get("type") != "object" or not isinstance(root.get("properties"), dict):
            self.changes.append("the top level becomes an object with `properties`")
            root.update(type="object", properties=_as_dict(root.get("properties")))
        return root

    def for_gemini(self, schema: Json) -> Json:
        """Keep to the subset of OpenAPI that Gemini reads."""
        schema = self._without_unions(dict(schema))
        if "const" in schema:
            self.changes.append("`const` becomes `enum`")
            schema["enum"] = [schema.pop("const")]
        if values := [each for each in _as_list(schema.get("enum")) if each is not None]:
            schema["enum"] = values
            schema.setdefault("type", _TYPE_NAMES.get(type(values[0]), "string"))
        fitted = {key: value for key, value in schema.items() if _gemini_takes(key, value, schema)}
        for key in (key for key in schema if key not in fitted):
            self.changes.append(f"`{key}` is dropped")
            if key in _GEMINI_IN_WORDS:
                said = f"{fitted.get('description', '')} ({key}: {json.dumps(schema[key])})"
                fitted["description"] = said.strip()
        if "properties" in fitted:
            properties = _as_dict(fitted["properties"])
            fitted["properties"] = {k: self.for_gemini(v) for k, v in properties.items()}
        if "required" in fitted:
            fitted["required"] = [k for k in fitted["required"] if k in fitted["properties"]]
        if "items" in fitted:
            anything = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean")]}
            fitted["items"] = self.for_gemini(_as_dict(fitted["items"]) or anything)
        if "anyOf" in fitted:
            fitted["anyOf"] = [self.for_gemini(each) for each in fitted["anyOf"]]
        return fitted

    def _without_unions(self, schema: Json) -> Json:
        forms = _as_list(schema.pop("anyOf", None)) + _as_list(schema.pop("oneOf", None))
        if isinstance(schema.get("type"), list):
            self.changes.append("a list of types is split up")
            kinds = schema.pop("type")
            own = {key: schema[key] for key in ("items", "properties", "required") if key in schema}
            forms = forms or [{**own, "type": kind} for kind in kinds]
        forms = [form for form in forms if isinstance(form, dict)]
        solid = [form for form in forms if form.get("type") != "null"]
        if len(solid) < len(forms):
            self.changes.append("null becomes `nullable`")
            schema["nullable"] = True
        if len(solid) == 1:
            return self._without_unions({**solid[0], **schema})
        return {**schema, "anyOf": solid} if solid else schema

    def _follow(self, reference: str, inside: tuple[str, ...], depth: int) -> Json:
        target = _resolve_pointer(self._root, reference)
        if target is None:
            self.changes.append(f"the reference {reference} leads nowhere, and is dropped")
            return {}
        if inside.count(reference) >= MAX_RECURSION:
            self.changes.append(f"recursion is cut at {MAX_RECURSION} levels")
            return _outline(target)
        if self._nodes > (MAX_NODES // 4 if reference in inside else MAX_NODES):
            self.changes.append("the schema is too large to inline whole, and is cut")
            return _outline(target)
        self.changes.append("references are inlined")
        return self.node(target, (*inside, reference), depth + 1)

    def _give_items(self, array: Json) -> None:
        items = array.get("items")
        if "prefixItems" in array or isinstance(items, list):
            self.changes.append("a tuple becomes an array with `items`")
            places = _as_list(array.pop("prefixItems", None)) + _as_list(items)
            array["items"] = _any_of([each for each in places if isinstance(each, dict)])
        elif not isinstance(items, dict):
            self.changes.append("an array without `items` gets them")
            array["items"] = {}


def _gemini_takes(key: str, value: Any, schema: Json) -> bool:
    match key:
        case "enum":
            return all(isinstance(each, str) for each in _as_list(value))
        case "format":
            return bool(value == "date-time")
        case "properties" | "required":
            return schema.get("type") == "object" and "properties" in schema
        case "items":
            return schema.get("type") == "array"
    return key in _GEMINI_KEYWORDS


def _resolve_pointer(root: Json, reference: str) -> Json | None:
    if reference != "#" and not reference.startswith("#/"):
        return None
    target: Any = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(target, list):
            target = {str(at): each for at, each in enumerate(target)}
        target = _as_dict(target).get(step.replace("~1", "/").replace("~0", "~"))
    return target if isinstance(target, dict) else None


def _outline(schema: Json) -> Json:
    outline: Json = {key: schema[key] for key in ("type", "description") if key in schema}
    return {**outline, "items": {}} if "array" in _as_list(schema.get("type")) else outline


def _merge(base: Json, over: Json) -> Json:
    """Return a schema with the properties of both. Elsewhere `over` wins."""
    merged = {**_as_dict(base), **over}
    if "properties" in over and "properties" in _as_dict(base):
        under = _as_dict(base["properties"])
        merged["properties"] = under | {
            name: {**under.get(name, {}), **schema}
            for name, schema in _as_dict(over["properties"]).items()
        }
    if "required" in over and "required" in _as_dict(base):
        merged["required"] = _distinct(base["required"] + over["required"])
    return merged


def _merge_alternatives(forms: list[Json]) -> Json:
    """Return one object that offers the properties of every form."""
    choices: dict[str, list[Json]] = {}
    for form in forms:
        for name, schema in form["properties"].items():
            choices.setdefault(name, []).append(schema)
    merged: Json = {"properties": {name: _any_of(each) for name, each in choices.items()}}
    needs = [form.get("required", []) for form in forms]
    if needs and (shared := [name for name in needs[0] if all(name in each for each in needs)]):
        merged["required"] = shared
    if len(_distinct(needs)) > 1 and all(needs):
        ways = " or ".join(f"({', '.join(map(str, each))})" for each in _distinct(needs))
        merged["description"] = f"Give {ways}."
    return merged


def _any_of(schemas: list[Json]) -> Json:
    distinct = _distinct(schemas)
    if not distinct or {} in distinct:
        return {}
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _distinct(values: list[Any]) -> list[Any]:
    return [value for at, value in enumerate(values) if value not in values[:at]]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _as_dict(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


@record()
class Finding:
    """One thing that is rewritten before sending, or that a provider would reject.

    Attributes:
        provider: A provider's name, or `all`.
        tool: The tool's name, or "" if this is about the whole list.
        message: What happens.
        rejected: Whether requests would fail, because no rewrite can help.
    """

    provider: str
    tool: str
    message: str
    rejected: bool = False


def review_tools(definitions: Sequence[ToolDefinition]) -> list[Finding]:
    """Return what would be rewritten or rejected, without asking any provider."""
    findings = []
    for tool in definitions:
        if (sent := wire_name(tool.name)) != tool.name:
            findings.append(Finding("all", tool.name, f"the name is sent as {sent}"))
        _, common = fit_schema(tool.parameters)
        _, gemini = fit_schema(tool.parameters, gemini=True)
        findings += [Finding("all", tool.name, change) for change in common]
        findings += [Finding("gemini", tool.name, each) for each in gemini if each not in common]
    for provider in PROVIDERS.values():
        if provider.max_tools and len(definitions) > provider.max_tools:
            message = f"{len(definitions)} tools are more than the {provider.max_tools} it takes"
            findings.append(Finding(provider.name, "", message, rejected=True))
    return findings
