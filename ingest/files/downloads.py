"""Conversion of traces downloaded from Tempo or Jaeger to OTLP JSON."""

from typing import Any

from ingest.common.values import dig, first

_JAEGER_TYPES = {"int64": "intValue", "float64": "doubleValue", "bool": "boolValue"}
_STATUS_ERROR = 2


def as_otlp(download: dict[str, Any]) -> dict[str, Any]:
    """Return a Tempo or Jaeger download as OTLP JSON, and any other JSON object unchanged."""
    traces = download.get("data") if isinstance(download.get("data"), list) else [download]
    if dig(traces, 0, "processes") is not None:
        return {"resourceSpans": [_from_jaeger(span, trace) for trace in traces or () for span in trace["spans"]]}
    # The newer APIs of both wrap OTLP in one more object.
    inner = first(download, "trace", "result") or download
    groups = first(inner, "batches", "resourceSpans")
    if not isinstance(groups, list):
        return download
    return {"resourceSpans": [_with_scopes(group) for group in groups]}


def _with_scopes(group: Any) -> Any:
    older_name = first(group, "instrumentationLibrarySpans")
    return group | {"scopeSpans": older_name} if older_name and not group.get("scopeSpans") else group


def _from_jaeger(span: dict[str, Any], trace: dict[str, Any]) -> dict[str, Any]:
    process = trace["processes"][span["processID"]]
    service = {"key": "service.name", "value": process["serviceName"]}
    tags = {tag["key"]: tag["value"] for tag in span.get("tags") or ()}
    parents = [link["spanID"] for link in span.get("references") or () if link["refType"] == "CHILD_OF"]
    failed = tags.get("error") is True or tags.get("otel.status_code") == "ERROR"
    converted = {
        # Jaeger leaves out an id's leading zeros, and counts in microseconds.
        "traceId": span["traceID"].zfill(32),
        "spanId": span["spanID"].zfill(16),
        "parentSpanId": parents[0].zfill(16) if parents else "",
        "traceState": tags.get("w3c.tracestate", ""),
        "name": span["operationName"],
        "startTimeUnixNano": span["startTime"] * 1000,
        "endTimeUnixNano": (span["startTime"] + span["duration"]) * 1000,
        "attributes": _attributes(span.get("tags")),
        "events": [_event(log["fields"]) for log in span.get("logs") or ()],
        "status": {"code": _STATUS_ERROR, "message": tags.get("otel.status_description", "")} if failed else {},
    }
    resource = {"attributes": _attributes([service, *(process.get("tags") or ())])}
    return {"resource": resource, "scopeSpans": [{"spans": [converted]}]}


def _event(fields: list[dict[str, Any]]) -> dict[str, Any]:
    name = next((field["value"] for field in fields if field["key"] == "event"), "")
    return {"name": name, "attributes": _attributes([field for field in fields if field["key"] != "event"])}


def _attributes(tags: list[dict[str, Any]] | None) -> list[dict[str, Any]]:
    return [
        {"key": tag["key"], "value": {_JAEGER_TYPES.get(tag.get("type", ""), "stringValue"): tag["value"]}}
        for tag in tags or ()
    ]
