"""The OTLP/gRPC receiver."""

from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.duration_pb2 import Duration
from google.rpc import code_pb2, error_details_pb2, status_pb2

from ingest.log import LogFull, RecordKind
from ingest.otlp.requests import MAX_BODY_BYTES, BadRequest
from tracejury.common.errors import UserError
from tracejury.receive.otlp import receive
from tracejury.runtime.intake import Intake
from tracejury.web.access import Denied, authorize, token_in

_SERVICES = {
    RecordKind.TRACES: "opentelemetry.proto.collector.trace.v1.TraceService",
    RecordKind.LOGS: "opentelemetry.proto.collector.logs.v1.LogsService",
}


def start_grpc(intake: Intake, address: str) -> grpc.Server:
    def handler(kind: RecordKind) -> "grpc.RpcMethodHandler[bytes, bytes]":
        def export(body: bytes, context: grpc.ServicerContext) -> bytes:
            try:
                offered = dict(context.invocation_metadata()).get("authorization", "")
                caller = authorize(intake.config.access, token_in(str(offered)), "send")
                with intake.in_flight.request() as claim:
                    claim(len(body))
                    return receive(intake.log, kind, body, check_services=caller.service_check).SerializeToString()
            except Denied as denied:
                intake.rejects[str(denied.status)] += 1
                code = grpc.StatusCode.UNAUTHENTICATED if denied.status == 401 else grpc.StatusCode.PERMISSION_DENIED
                context.abort(code, str(denied))
            except BadRequest as error:
                intake.rejects["400"] += 1
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
            except LogFull as error:
                intake.rejects["503"] += 1
                context.set_trailing_metadata(_retry_later(str(error)))
                context.abort(grpc.StatusCode.UNAVAILABLE, str(error))

        return grpc.unary_unary_rpc_method_handler(export)

    # By default gRPC sets SO_REUSEPORT, and half the traces would go to any other process on the port.
    options = [("grpc.max_receive_message_length", MAX_BODY_BYTES), ("grpc.so_reuseport", 0)]
    # Few threads, since each has read a whole message before its bytes count against the in-flight limit.
    server = grpc.server(ThreadPoolExecutor(4, "grpc"), options=options)
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(name, {"Export": handler(kind)}) for kind, name in _SERVICES.items()]
    )
    try:
        server.add_insecure_port(address)
    except RuntimeError:
        raise UserError(f"Cannot listen on {address}. Pass another --grpc-port, or 0 for none.") from None
    server.start()
    return server


def _retry_later(message: str) -> tuple[tuple[str, bytes], ...]:
    retry = error_details_pb2.RetryInfo(retry_delay=Duration(seconds=5))
    status = status_pb2.Status(code=code_pb2.UNAVAILABLE, message=message)
    status.details.add().Pack(retry)
    # The Collector reads the first form, and the Python exporter the second.
    return (
        ("grpc-status-details-bin", status.SerializeToString()),
        ("google.rpc.retryinfo-bin", retry.SerializeToString()),
    )
