"""The HTTP client that commands use to reach a running service."""

import os
from typing import Any

import httpx
from google.rpc import status_pb2

from ingest.common.outbound import Unavailable, retry_after, with_retries
from tracejury.common.errors import UserError

_BUSY = (429, 502, 503, 504)
_ATTEMPTS = 12
_PAUSE = 5.0
_PROTOBUF = "application/x-protobuf"


class Refused(UserError):
    """The service rejected the request itself, so a retry would not help."""


class ServiceClient:
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/").removesuffix("/v1/traces")
        # The token is no command-line option, since other users could read that in the process list.
        token = os.environ.get("TRACEJURY_TOKEN")
        headers = {"authorization": f"Bearer {token}"} if token else {}
        self._http = httpx.Client(timeout=httpx.Timeout(600, connect=10), headers=headers)

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Send a request, retrying for about a minute while the service is busy. Raise UserError on any failure."""
        try:
            return with_retries(lambda: self._request_once(method, path, options), _ATTEMPTS)
        except Unavailable as error:
            raise UserError(str(error)) from None

    def export(self, path: str, body: bytes) -> bytes:
        return self.request("POST", path, content=body, headers={"content-type": _PROTOBUF}).content

    def _request_once(self, method: str, path: str, options: dict[str, Any]) -> httpx.Response:
        try:
            response = self._http.request(method, self._url + path, **options)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UserError(f"No tracejury answers at {self._url} ({error}). Start one, or pass --url.") from None
        if response.is_success:
            return response
        message = f"The service answered {response.status_code}: {_cause(response)}"
        if response.status_code in _BUSY:
            raise Unavailable(message, retry_after(response.headers) or _PAUSE)
        if response.status_code in (400, 413):
            raise Refused(message)
        if response.status_code == 401:
            raise UserError(f"{message} Set TRACEJURY_TOKEN.")
        raise UserError(message)


def _cause(response: httpx.Response) -> str:
    if response.headers.get("content-type") == _PROTOBUF:
        return str(status_pb2.Status.FromString(response.content).message)
    return response.text[:300]
