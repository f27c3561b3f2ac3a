"""Builds the OpenAPI document from the routes and the descriptors."""

import importlib.metadata
import re
from collections.abc import Mapping
from typing import Any

import msgspec
from google.protobuf.descriptor import FieldDescriptor

from neurond.v1 import data_pb2
from neurond_models.cell_issues import CellIssues
from neurond_server.rpc.auth import Scope
from neurond_server.rpc.handlers import MODEL_SERVICE
from neurond_server.rpc.http import open_inference_rest, plain_json
from neurond_server.rpc.http.endpoints import REST_ROUTES, RestRoute
from neurond_server.rpc.http.plain_requests import RECORDS_KEY, get_body_format
from neurond_server.rpc.http.plain_responses import ROW_KEYS
from neurond_server.rpc.router import Route

type Schema = dict[str, Any]

_SCHEMA_PREFIX = "#/components/schemas/"
_STRING: Schema = {"type": "string"}
_INTEGER: Schema = {"type": "integer"}
_BOOLEAN: Schema = {"type": "boolean"}
_OBJECT: Schema = {"type": "object"}
_STRINGS: Schema = {"type": "array", "items": _STRING}
_ROWS: Schema = {"type": "array", "description": "One object for each row, or an array as nested lists."}
_SCHEMAS_BY_CPP_TYPE = frozendict[int, Schema](
    {
        FieldDescriptor.CPPTYPE_BOOL: _BOOLEAN,
        FieldDescriptor.CPPTYPE_STRING: _STRING,
        FieldDescriptor.CPPTYPE_INT32: {"type": "integer", "format": "int32"},
        FieldDescriptor.CPPTYPE_UINT32: {"type": "integer", "minimum": 0, "maximum": 2**32 - 1},
        FieldDescriptor.CPPTYPE_INT64: {"type": ["integer", "string"], "pattern": r"^-?\d+$"},
        FieldDescriptor.CPPTYPE_UINT64: {"type": ["integer", "string"], "pattern": r"^\d+$", "minimum": 0},
        FieldDescriptor.CPPTYPE_DOUBLE: {"type": ["number", "string"], "pattern": "^(NaN|-?Infinity)$"},
    }
)
_PATH_PARAMETER_DESCRIPTIONS = frozendict(
    model="A model reference: name, name:version or name@alias.",
    name="A model name.",
    version="A version number or an alias.",
)


def build_openapi_document(routes: Mapping[str, Route], has_tokens: bool) -> Schema:
    builder = _DocumentBuilder(has_tokens)
    paths = {}
    for rest_route in REST_ROUTES:
        operation = builder.describe_rest_route(rest_route, routes[rest_route.rpc_path])
        paths[rest_route.path_template] = {rest_route.method.lower(): operation}
    for path, route in routes.items():
        if route.is_unary and route.descriptor.containing_service is MODEL_SERVICE:
            paths[path] = {"post": builder.describe_connect_method(route)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "neurond", "version": importlib.metadata.version("neurond")},
        "paths": paths,
        "components": {"schemas": builder.schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


class _DocumentBuilder:
    """Describes operations, and collects the named `schemas` that they refer to."""

    def __init__(self, has_tokens: bool) -> None:
        self._has_tokens = has_tokens
        self.schemas: dict[str, Schema] = {}
        self.schemas["Error"] = _describe_object(
            {"code": _STRING, "reason": _STRING, "message": _STRING}, cell_issues=self._describe_type(CellIssues)
        )

    def describe_connect_method(self, route: Route) -> Schema:
        request_schema = self._describe_message(route.descriptor.input_type)
        operation = self._describe_operation(
            route, request_schema, self._describe_message(route.descriptor.output_type)
        )
        return {"operationId": route.name, "tags": ["Connect"], **operation}

    def describe_rest_route(self, rest_route: RestRoute, route: Route) -> Schema:
        call_type = rest_route.call_type
        request_schema = None
        response_schema = _OBJECT
        parameters = [
            {
                "name": name,
                "in": "path",
                "required": True,
                "description": _PATH_PARAMETER_DESCRIPTIONS[name],
                "schema": _STRING,
            }
            for name in re.findall(r"\{(\w+)}", rest_route.path_template)
        ]
        if issubclass(call_type, plain_json.RowsCall):
            request_schema = _describe_plain_request(route, self._describe_message(data_pb2.Data.DESCRIPTOR))
            response_schema = self._describe_plain_response(route)
        elif call_type is open_inference_rest.InferCall:
            request_schema = self._describe_type(open_inference_rest.InferRequest)
            response_schema = _describe_object({"model_name": _STRING, "outputs": _describe_list(_OBJECT)})
        elif call_type is plain_json.ModelPageCall:
            response_schema = _describe_model({"example_route": _STRING, "example": _OBJECT})
        elif call_type is plain_json.ModelListCall:
            models = _describe_list(_describe_model({}))
            response_schema = _describe_object({"models": models, "next_page_token": _STRING, "damaged": _STRINGS})
            for field in msgspec.structs.fields(plain_json.ModelListQuery):
                parameters.append({"name": field.name, "in": "query", "schema": msgspec.json.schema(field.type)})

        operation = self._describe_operation(route, request_schema, response_schema)
        if call_type is open_inference_rest.ReadyCall:
            operation["responses"]["503"] = {"description": "Not ready.", "content": _describe_content(_OBJECT)}
        return {
            "operationId": "_".join(re.findall(r"\w+", f"{rest_route.method.lower()} {rest_route.path_template}")),
            "tags": ["Open Inference" if issubclass(call_type, open_inference_rest.MetadataCall) else "Plain JSON"],
            "parameters": parameters,
            **operation,
        }

    def _describe_operation(self, route: Route, request_schema: Schema | None, response_schema: Schema) -> Schema:
        error_response = {"description": "An error.", "content": _describe_content({"$ref": f"{_SCHEMA_PREFIX}Error"})}
        operation: Schema = {
            "summary": route.name,
            "responses": {
                "200": {"description": "Success.", "content": _describe_content(response_schema)},
                "4XX": error_response,
                "5XX": error_response,
            },
        }
        if request_schema is not None:
            operation["requestBody"] = {"required": True, "content": _describe_content(request_schema)}
        if self._has_tokens and route.required_scope is not Scope.NONE:
            operation["security"] = [{"token": []}]
        return operation

    def _describe_plain_response(self, route: Route) -> Schema:
        """A row's keys depend on the model, and so do the types of their values."""
        optional_fields = {"cell_issues": self._describe_type(CellIssues)}
        row_fields: Schema = {"step": _INTEGER, "keys": _OBJECT} if route.name == "Forecast" else {}
        for field in route.descriptor.output_type.fields:
            if field.name == "importance":
                optional_fields[field.name] = _OBJECT
            elif field.message_type is None:
                optional_fields[field.name] = self._describe_field(field)
            elif field.message_type is data_pb2.Array.DESCRIPTOR and field.name != "classes":
                row_fields[ROW_KEYS.get(field.name, field.name)] = {}
        rows_key = "explanations" if route.name == "Explain" else "predictions"
        optional_fields[rows_key] = _describe_list(_describe_object({}, **row_fields))
        return _describe_object({"model": _STRING, "version": _INTEGER, "warnings": _STRINGS}, **optional_fields)

    def _describe_type(self, python_type: type) -> Schema:
        (schema,), components = msgspec.json.schema_components([python_type], ref_template=f"{_SCHEMA_PREFIX}{{name}}")
        self.schemas.update(components)
        return schema

    def _describe_message(self, descriptor: Any) -> Schema:
        """Return the schema of protobuf's JSON form."""
        name = descriptor.full_name
        if name == "google.protobuf.Value":
            return {}
        if name not in self.schemas:
            self.schemas[name] = {"type": "object", "additionalProperties": False}
            self.schemas[name]["properties"] = {
                field.json_name: {"anyOf": [self._describe_field(field), {"type": "null"}]}
                for field in descriptor.fields
            }
        return {"$ref": _SCHEMA_PREFIX + name}

    def _describe_field(self, field: Any) -> Schema:
        if field.message_type is not None and field.message_type.GetOptions().map_entry:
            value_schema = self._describe_field(field.message_type.fields_by_name["value"])
            return {"type": "object", "additionalProperties": value_schema}
        if field.message_type is not None:
            schema = self._describe_message(field.message_type)
        elif field.enum_type is not None:
            schema = {"type": "string", "enum": list(field.enum_type.values_by_name)}
        elif field.type == FieldDescriptor.TYPE_BYTES:
            schema = {"type": "string", "contentEncoding": "base64"}
        else:
            schema = _SCHEMAS_BY_CPP_TYPE[field.cpp_type]
        return _describe_list(schema) if field.is_repeated else schema


def _describe_plain_request(route: Route, data_schema: Schema) -> Schema:
    body_format = get_body_format(route.request_type)
    properties = {RECORDS_KEY: _ROWS} | {name: {"anyOf": [_ROWS, data_schema]} for name in body_format.data_names}
    for name, option_type in body_format.option_types.items():
        properties[name] = msgspec.json.schema(option_type | None)
    return {
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
        "oneOf": [{"required": [key]} for key in (RECORDS_KEY, body_format.data_names[0])],
    }


def _describe_model(required_fields: Schema) -> Schema:
    column = _describe_object({"name": _STRING, "type": _STRING, "role": _STRING})
    return _describe_object(
        {"name": _STRING, "version": _INTEGER, "aliases": _STRINGS, "kind": _STRING, **required_fields},
        task=_STRING,
        columns=_describe_list(column),
        classes={"type": "array"},
        metrics=_OBJECT,
    )


def _describe_object(required_fields: Schema, /, **optional_fields: Schema) -> Schema:
    return {"type": "object", "properties": required_fields | optional_fields, "required": list(required_fields)}


def _describe_list(item_schema: Schema) -> Schema:
    return {"type": "array", "items": item_schema}


def _describe_content(schema: Schema) -> Schema:
    return {"application/json": {"schema": schema}}
