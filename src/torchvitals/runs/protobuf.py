"""Between OTLP's protobuf messages and its JSON, where, unlike in protobuf's own, ids are hex and enums numbers."""

import base64
import functools
import json
import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

from torchvitals.runs.encode import Json

_IDS = frozenset({"traceId", "spanId", "parentSpanId"})
_WIDE = frozenset({Field.TYPE_INT64, Field.TYPE_UINT64, Field.TYPE_FIXED64, Field.TYPE_SFIXED64, Field.TYPE_SINT64})
_SERVICES = {"traces": "trace", "metrics": "metrics", "logs": "logs"}


def service(signal: str) -> tuple[Any, str]:
    """The module that defines a signal's request, and the word that OTLP's names use for it."""
    word = _SERVICES[signal]
    return import_module(f"opentelemetry.proto.collector.{word}.v1.{word}_service_pb2"), word


def new_request(signal: str) -> Any:
    module, word = service(signal)
    return getattr(module, f"Export{word.title()}ServiceRequest")()


def to_json(message: Message) -> Json:
    result = {}
    for field, value in message.ListFields():
        name, kind = field.json_name, field.type
        if isinstance(value, (str, bytes, int, float, Message)):
            result[name] = _scalar(name, kind, value)
        else:
            result[name] = [_scalar(name, kind, item) for item in value]
    return result


def _scalar(name: str, kind: int, value: Any) -> Any:
    if kind == Field.TYPE_MESSAGE:
        return to_json(value)
    if kind in _WIDE:
        return str(value)
    if kind == Field.TYPE_BYTES:
        return value.hex() if name in _IDS else base64.b64encode(value).decode()
    if kind == Field.TYPE_DOUBLE and not math.isfinite(value):
        return json.dumps(value)
    return value


def from_json(signal: str, request: Json) -> Message:
    """Raises ValueError if `request` is not one of that signal."""
    try:
        ready = _with_base64_ids({**request})
        message: Message = json_format.ParseDict(ready, new_request(signal), ignore_unknown_fields=True)
    except (json_format.ParseError, TypeError) as error:
        raise ValueError(error) from None
    return message


def from_own_metrics(request: Json) -> Message:
    """`from_json` for what `encode.metrics_request` has just made. With no checks, it is eight times as fast."""
    kind = type(new_request("metrics"))
    message: Message = kind(**_arguments(kind.DESCRIPTOR, request))
    return message


def _arguments(descriptor: Any, values: Json) -> Json:
    fields, result = _fields(descriptor), {}
    for key, value in values.items():
        name, convert = fields[key]
        if convert is not None:
            value = list(map(convert, value)) if type(value) is list else convert(value)
        result[name] = value
    return result


@functools.cache
def _fields(descriptor: Any) -> dict[str, tuple[str, Callable[[Any], Any] | None]]:
    """By JSON name: each field's own name, and what turns its JSON into a constructor's argument."""

    def converter(field: Any) -> Callable[[Any], Any] | None:
        if field.type == Field.TYPE_MESSAGE:
            return functools.partial(_arguments, field.message_type)
        return int if field.type in _WIDE else float if field.type == Field.TYPE_DOUBLE else None

    return {field.json_name: (field.name, converter(field)) for field in descriptor.fields}


def _with_base64_ids(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_base64_ids(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: base64.urlsafe_b64encode(bytes.fromhex(item)).decode() if key in _IDS else _with_base64_ids(item)
        for key, item in value.items()
    }
