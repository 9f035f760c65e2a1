"""OTLP JSON as records. Only our own scope is read: other instrumentors' data is left for other tools."""

import math
from collections.abc import Iterator
from typing import Any

from torchvitals import names
from torchvitals.records import Event, Histogram, Point, Severity, Snapshot, Span
from torchvitals.runs.encode import CUMULATIVE, Json

_WARN, _ERROR = 13, 17


def _value(value: Json) -> Any:
    if "stringValue" in value:
        return value["stringValue"]
    if "intValue" in value:
        return int(value["intValue"])
    if "doubleValue" in value:
        return float(value["doubleValue"])
    if "arrayValue" in value:
        return [_value(item) for item in value["arrayValue"].get("values", ())]
    return value.get("boolValue", "")


def attributes_of(owner: Json) -> dict[str, Any]:
    return {item["key"]: _value(item.get("value", {})) for item in owner.get("attributes", ())}


def _seconds(owner: Json, key: str) -> float:
    return int(owner.get(key, 0)) / 1e9


def _ours(request: Json, kind: str, items: str) -> Iterator[Json]:
    for resource in request.get(f"resource{kind}", ()):
        for scope in resource.get(f"scope{kind}", ()):
            if scope.get("scope", {}).get("name") == names.SCOPE:
                yield from scope.get(items, ())


def snapshot_of(request: Json) -> Snapshot | None:
    snapshot, last = Snapshot(0.0), None
    for metric in _ours(request, "Metrics", "metrics"):
        data = metric.get("gauge") or metric.get("sum") or metric.get("histogram") or {}
        if data.get("aggregationTemporality", CUMULATIVE) != CUMULATIVE:
            continue
        for last in data.get("dataPoints", ()):
            attributes = attributes_of(last)
            if "histogram" in metric:
                figures = (float(last.get(key, 0)) for key in ("sum", "min", "max"))
                seconds, shortest, longest = figures
                buckets = tuple(map(int, last.get("bucketCounts", ())))
                histogram = Histogram(int(last.get("count", 0)), seconds, shortest, longest, buckets)
                snapshot.step_durations[str(attributes.get(names.MODE))] = histogram
            else:
                value = int(last["asInt"]) if "asInt" in last else float(last.get("asDouble", 0))
                if math.isfinite(value):
                    snapshot.add(Point(metric["name"], value, attributes))
    if last is None:
        return None
    snapshot.time = _seconds(last, "timeUnixNano")
    return snapshot


def events_of(request: Json) -> list[Event]:
    events = []
    for record in _ours(request, "Logs", "logRecords"):
        number = record.get("severityNumber", 0)
        severity: Severity = "critical" if number >= _ERROR else "warning" if number >= _WARN else "info"
        body, time = str(_value(record.get("body", {}))), _seconds(record, "timeUnixNano")
        events.append(Event(record.get("eventName", ""), time, body, attributes_of(record), severity))
    return events


def span_trees_of(request: Json) -> list[Span]:
    """The spans of one request, nested. The writer never splits a tree over two requests."""
    spans, parents = {}, {}
    for data in _ours(request, "Spans", "spans"):
        start, end = _seconds(data, "startTimeUnixNano"), _seconds(data, "endTimeUnixNano")
        span = Span(data.get("name", ""), start, end, attributes_of(data), trace_id=data.get("traceId", ""))
        for event in data.get("events", ()):
            span.events.append(Event(event.get("name", ""), _seconds(event, "timeUnixNano"), "", attributes_of(event)))
        if data.get("status", {}).get("code") == 2:
            span.error = data["status"].get("message", "")
        spans[data["spanId"]], parents[data["spanId"]] = span, data.get("parentSpanId")
    roots: list[Span] = []
    for span_id, span in sorted(spans.items(), key=lambda item: item[1].start):
        (spans[parents[span_id]].children if parents[span_id] in spans else roots).append(span)
    return roots
