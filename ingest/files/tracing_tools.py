"""Conversion of the exports of Langfuse, Phoenix and LangSmith to OTLP.

Each row becomes the span that the tool's own SDK would have sent, so the dialects read it like live traffic.
"""

import hashlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans, Span, Status
from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from ingest.common.values import dig, first, parse
from ingest.log import RecordKind
from ingest.otlp.requests import BadRequest, OtlpRequest, request_from_json_value
from ingest.otlp.spans import text_attributes

_RESOURCE_KEYS = {"service": "service.name", "version": "service.version", "environment": "deployment.environment.name"}
_ROW_MARKS = ("run_type", "span_kind", "span_id", "observations", "startTime", "start_time", "htmlPath")


def _in_utc(time: datetime) -> datetime:
    if not 1970 < time.year < 2500:
        raise ValueError("the year is out of range")
    return time.replace(tzinfo=time.tzinfo or UTC)  # LangSmith leaves out the offset.


_Time = Annotated[datetime, AfterValidator(_in_utc)]
_Metadata = Annotated[Any, BeforeValidator(lambda value: parse(value)[0])]  # Langfuse's pages keep it as JSON text.


class _Row(BaseModel):
    """The fields that all three tools have. Langfuse writes camel case, except in its exports to blob storage."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, loc_by_alias=False)
    id: str = Field(min_length=1)
    trace_id: str = Field(min_length=1)
    name: str | None = None
    start_time: _Time
    end_time: _Time | None = None

    def span(self, parent: str | None, error: str | None, attributes: dict[str, Any]) -> Span:
        return Span(
            trace_id=_otlp_id(self.trace_id, 16),
            span_id=_otlp_id(self.id, 8),
            parent_span_id=_otlp_id(parent, 8) if parent else b"",
            name=self.name or "",
            start_time_unix_nano=round(self.start_time.timestamp() * 1e6) * 1000,
            end_time_unix_nano=round((self.end_time or self.start_time).timestamp() * 1e6) * 1000,
            status=Status(code=Status.STATUS_CODE_ERROR, message=error) if error else None,
            attributes=text_attributes(attributes),
        )


class _PhoenixEvent(BaseModel):
    name: str
    attributes: dict[str, Any] = {}


class _PhoenixSpan(_Row):
    span_kind: str
    parent_id: str | None = None
    status_code: str | None = None
    status_message: str | None = None
    events: list[_PhoenixEvent] | None = None


class _Run(_Row):
    run_type: str
    parent_run_id: str | None = None
    error: str | None = None
    inputs: Any = None
    outputs: Any = None
    extra: dict[str, Any] | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    child_runs: list["_Run"] | None = None


class _LangfuseFields(BaseModel):
    """The fields that a trace and an observation share."""

    model_config = _Row.model_config
    id: str = Field(min_length=1)
    name: str | None = None
    input: Any = None
    output: Any = None
    metadata: _Metadata = None
    session_id: str | None = None
    user_id: str | None = None
    release: str | None = None
    environment: str | None = None


class _Observation(_Row, _LangfuseFields):
    type: str
    parent_observation_id: str | None = None
    is_root_observation: bool | None = None
    level: str | None = None
    status_message: str | None = None
    model: str | None = Field(None, validation_alias=AliasChoices("model", "providedModelName", "provided_model_name"))
    usage_details: Any = None
    usage: Any = None


class _Trace(_LangfuseFields):
    observations: list[_Observation] = Field(min_length=1)


def rows_in(value: Any) -> list[Any] | None:
    """Return the rows of one page of a tool's API, or None for any other value."""
    rows = first(value, "data", "runs")
    is_page = (rows == [] or first(dig(rows, 0), *_ROW_MARKS) is not None) and first(
        value, "messages", "contents"
    ) is None
    return rows if is_page else None


def tool_request(row: dict[str, Any]) -> OtlpRequest | None:
    """Return a row of a tool's export as OTLP, or None if it is no such row. Raises `BadRequest` if it is invalid."""
    if "messages" in row or "contents" in row:
        return None
    # Phoenix's two kinds of OTLP JSON have no resource.
    if "span_id" in row and "start_time_unix_nano" in row:
        row = {"resource_spans": [{"scope_spans": [{"spans": [row]}]}]}
    if dig(row, "resource_spans", 0) and dig(row, "resource_spans", 0, "resource") is None:
        return request_from_json_value(RecordKind.TRACES, row)
    try:
        if "run_type" in row:
            tool = "LangSmith"
            groups = list(_from_run(_Run.model_validate(row)))
        elif "span_kind" in row:
            tool = "Phoenix"
            groups = [_from_phoenix(row)]
        elif "observations" in row or "htmlPath" in row or {"timestamp", "sessionId"} <= row.keys():
            tool = "Langfuse"
            groups = list(_from_trace(row))
        elif "type" in row and ("traceId" in row or "trace_id" in row):
            tool = "Langfuse"
            observation = _Observation.model_validate(row)
            groups = list(_from_observation(observation, observation))
        else:
            return None
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadRequest(
            f"in this export from {tool}, {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
        ) from None
    return ExportTraceServiceRequest(resource_spans=groups)


def set_resource(request: Any, overrides: dict[str, str]) -> None:
    """Set the `service`, `version` and `environment` of `overrides` on every resource of a request of traces."""
    given = {key: overrides[name] for name, key in _RESOURCE_KEYS.items() if name in overrides}
    for group in request.resource_spans:
        kept = [pair for pair in group.resource.attributes if pair.key not in given]
        group.resource.CopyFrom(Resource(attributes=kept + text_attributes(given)))


def _from_phoenix(row: dict[str, Any]) -> ResourceSpans:
    # The API nests the ids and the attributes, and a saved data frame has a column for each.
    flat = dict(_flatten(row))
    given = _PhoenixSpan.model_validate(
        row | {"id": flat.get("context.span_id"), "trace_id": flat.get("context.trace_id")}
    )
    attributes = _below("attributes.", flat) | {"openinference.span.kind": given.span_kind}
    attributes.setdefault("metadata", _below("metadata.", attributes) or None)
    error = (given.status_message or "error") if given.status_code == "ERROR" else None
    span = given.span(given.parent_id, error, attributes)
    for event in given.events or ():
        span.events.add(name=event.name, attributes=text_attributes(event.attributes))
    return _group(span, {})


def _from_run(run: _Run) -> Iterator[ResourceSpans]:
    metadata = first(run.extra, "metadata")
    metadata = metadata if isinstance(metadata, dict) else {}
    attributes = {f"langsmith.metadata.{key}": value for key, value in metadata.items()}
    attributes |= {"langsmith.span.kind": run.run_type, "gen_ai.prompt": run.inputs, "gen_ai.completion": run.outputs}
    if run.run_type == "llm":  # Other runs have the sums of their children.
        attributes["gen_ai.request.model"] = metadata.get("ls_model_name")
        attributes["gen_ai.usage.input_tokens"] = run.prompt_tokens
        attributes["gen_ai.usage.output_tokens"] = run.completion_tokens
    # No SDK sends a span before it ends, and a pending run would read as an empty reply.
    if run.end_time or run.outputs or run.error:
        yield _group(
            run.span(run.parent_run_id, run.error, attributes), {"service.version": metadata.get("revision_id")}
        )
    for child in run.child_runs or ():
        yield from _from_run(child)


def _from_trace(row: dict[str, Any]) -> Iterator[ResourceSpans]:
    if not isinstance(dig(row, "observations", 0), dict):
        raise BadRequest("this trace from Langfuse comes without its observations; export the observations instead")
    inner = row.get("trace")  # The download of a trace's page has it beside the observations.
    trace = _Trace.model_validate((inner if isinstance(inner, dict) else {}) | row)
    observations = trace.observations
    tops = [item for item in observations if not item.parent_observation_id]
    if len(tops) > 1:  # In Langfuse's older SDKs, the trace itself is the root.
        start = min(item.start_time for item in tops)
        end = max(item.end_time or item.start_time for item in observations)
        own = trace.model_dump(exclude={"observations", "id"})
        root = _Observation(**own, id=f"t-{trace.id}", trace_id=trace.id, type="AGENT", start_time=start, end_time=end)
        for item in tops:
            item.parent_observation_id = root.id
        observations = [*observations, root]
    for observation in observations:
        yield from _from_observation(observation, trace)


def _from_observation(observation: _Observation, trace: _LangfuseFields) -> Iterator[ResourceSpans]:
    error = (observation.status_message or "error") if observation.level == "ERROR" else None
    if not (observation.end_time or observation.output or error):  # It is pending, or only an event.
        return
    own = {
        "type": observation.type.lower(),
        "input": observation.input,
        "output": observation.output,
        "model.name": observation.model,
        "usage_details": observation.usage_details or observation.usage,
    }
    attributes = dict(_flatten(observation.metadata, "langfuse.observation.metadata"))
    attributes |= {f"langfuse.observation.{key}": value for key, value in own.items()}
    attributes |= {"session.id": trace.session_id or None, "user.id": trace.user_id or None}
    environment = None if trace.environment == "default" else trace.environment
    resource = {"service.version": trace.release, "deployment.environment.name": environment}
    resource |= _below("resourceAttributes.", dict(_flatten(trace.metadata)))
    parent = None if observation.is_root_observation else observation.parent_observation_id
    yield _group(observation.span(parent, error, attributes), resource)


def _group(span: Span, resource: dict[str, Any]) -> ResourceSpans:
    return ResourceSpans(
        resource=Resource(attributes=text_attributes(resource)), scope_spans=[ScopeSpans(spans=[span])]
    )


def _otlp_id(given: str, size: int) -> bytes:
    """Return an OTLP id as it is, the last bytes of a UUID (whose first may be a time), or else a hash."""
    digits = given.replace("-", "")
    if re.fullmatch(f"[0-9a-fA-F]{{{2 * size}}}|[0-9a-fA-F]{{32}}", digits):
        return bytes.fromhex(digits)[-size:]
    return hashlib.blake2b(given.encode(), digest_size=size).digest()


def _flatten(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of objects and lists of objects under dotted keys, as OpenInference writes them."""
    if isinstance(value, dict) or isinstance(dig(value, 0), dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(item, f"{path}.{key}" if path else str(key))
    elif value is not None:
        # A data frame turns a column of counts into floats.
        yield path, int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _below(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}
