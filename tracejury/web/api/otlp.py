"""The OTLP/HTTP receiver."""

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from google.protobuf import json_format
from google.protobuf.message import Message as ProtobufMessage
from google.rpc import code_pb2, status_pb2
from starlette.requests import ClientDisconnect

from ingest.log import LogFull, RecordKind
from ingest.otlp.requests import BadRequest
from tracejury.receive.otlp import receive
from tracejury.runtime.intake import Intake
from tracejury.web.requests import Receiving, body_of

router = APIRouter(tags=["OTLP"])

_JSON = "application/json"
_PROTOBUF = "application/x-protobuf"


@router.post("/v1/traces")
@router.post("/api/public/otel/v1/traces", include_in_schema=False)  # Langfuse's SDKs send here.
async def traces(request: Request, service: Receiving) -> Response:
    """Accept spans as OTLP, in protobuf or JSON. A 200 means that they are on disk."""
    return await _export(request, service, RecordKind.TRACES)


@router.post("/v1/logs")
async def logs(request: Request, service: Receiving) -> Response:
    """Accept log records as OTLP: the content of model calls, and evaluation events."""
    return await _export(request, service, RecordKind.LOGS)


@router.post("/v2/traces/{trace_id}/spans/{span_id}/images", include_in_schema=False)
async def discard_image(request: Request) -> dict[str, str]:
    """Accept and discard an image. OpenLLMetry uploads each one here, and drops a call's whole input if that fails."""
    async with body_of(request):
        return {"url": str(request.url)}


async def _export(request: Request, service: Intake, kind: RecordKind) -> Response:
    try:
        if _media_type(request) not in (_JSON, _PROTOBUF, "application/protobuf"):
            raise HTTPException(415, f"Content-Type must be {_PROTOBUF} or {_JSON}")
        is_json = _media_type(request) == _JSON
        check = request.state.caller.service_check
        async with body_of(request) as body:
            return _reply(request, await run_in_threadpool(receive, service.log, kind, body, is_json, check))
    except HTTPException as error:
        return otlp_refusal(request, error.status_code, error.detail)
    except BadRequest as error:
        return otlp_refusal(request, 400, str(error))
    except ClientDisconnect:
        return otlp_refusal(request, 400, "the body is cut short")
    except LogFull as error:
        return otlp_refusal(request, 503, str(error))


def otlp_refusal(request: Request, status: int, message: str) -> Response:
    request.app.state.service.rejects[str(status)] += 1
    code = code_pb2.UNAVAILABLE if status == 503 else code_pb2.INVALID_ARGUMENT
    response = _reply(request, status_pb2.Status(code=code, message=message), status)
    if status == 503:
        response.headers["Retry-After"] = "5"
    return response


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _reply(request: Request, message: ProtobufMessage, status: int = 200) -> Response:
    if _media_type(request) == _JSON:
        return Response(json_format.MessageToJson(message, indent=None), status, media_type=_JSON)
    return Response(message.SerializeToString(), status, media_type=_PROTOBUF)
