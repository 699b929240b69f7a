"""A scripted HTTP server that stands in for judges and webhooks, and the real service as a process."""

import contextlib
import json
import re
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from typer.testing import CliRunner

from tests.support import takes_long
from tracejury.cli import dispatch


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Scripted:
    """`answer` takes a request and gives a body, or (status, body), or (status, body, headers)."""

    def __init__(self):
        self.requests = []
        self.answer = lambda request: "ok"
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                request = Received(self.path, {key.lower(): value for key, value in self.headers.items()}, body)
                outer.requests.append(request)
                reply = outer.answer(request)
                status, content, headers = (*reply, {})[:3] if isinstance(reply, tuple) else (200, reply, {})
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                with contextlib.suppress(ConnectionError):  # The caller may have given up.
                    self.end_headers()
                    self.wfile.write((content if isinstance(content, str) else json.dumps(content)).encode())

            def log_message(self, *args):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128  # A connection that finds the queue full is tried again only after a second.

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def completion(content, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 20}}


def verdict(status, rationale="Because.", confidence=0.9):
    return completion(
        json.dumps({"applicable": True, "rationale": rationale, "verdict": status, "confidence": confidence})
    )


def cutting_at(context):
    """Returns an `answer` that, like Ollama, reads no more of a prompt than its context holds, and says nothing."""

    def answer(request):
        size = sum(len(message["content"]) for message in request.json["messages"]) // 3
        return verdict("pass") | {"usage": {"prompt_tokens": min(size, context), "completion_tokens": 20}}

    return answer


_reserved = []


def free_port():
    """Reserve a port for the rest of this process, so that the kernel gives it to nobody else.

    A socket that is bound and not listening refuses connections, and lets a server with SO_REUSEADDR bind too.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _reserved.append(holder)
    return holder.getsockname()[1]


def wait_until(ready, patience=120):
    """For another process, whose clock no test can set."""
    deadline = time.monotonic() + patience
    while True:
        with contextlib.suppress(httpx.TransportError, OSError):
            if result := ready():
                return result
        assert time.monotonic() < deadline, "gave up waiting"
        threading.Event().wait(0.1)


def cli(*arguments, input=None, cwd=".", env=None):
    """Run a command in this process. `env` sets variables, and unsets those that are None."""
    arguments = list(map(str, arguments))
    with contextlib.chdir(cwd), CliRunner().isolation(input, env) as (stdout, stderr, _):
        with pytest.raises(SystemExit) as exited:
            dispatch(arguments)
        sys.stdout.flush()
        sys.stderr.flush()
        output = stdout.getvalue().decode(), stderr.getvalue().decode()
    return subprocess.CompletedProcess(arguments, exited.value.code, *output)


def cli_process(*arguments, **options):
    """Run a command in a subprocess: to test the process itself, or because it opens an embedded store of its own."""
    takes_long()
    command = [sys.executable, "-m", "tracejury", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


class Process:
    """`tracejury serve`, ready for requests."""

    def __init__(self, folder, *arguments, python=sys.executable):
        takes_long()
        command = [python, "-m", "tracejury", "serve", "--data", folder, "--port", 0, "--grpc-port", 0, *arguments]
        self.process = subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True)
        self.output = []
        for line in self.process.stderr:
            self.output.append(line)
            if match := re.search(r"Listening on (http://[\d.:]+)", line):
                self.url = match[1]
                break
        else:
            raise AssertionError("".join(self.output))
        threading.Thread(target=lambda: self.output.extend(self.process.stderr), daemon=True).start()
        self.http = httpx.Client(base_url=self.url, timeout=120)

    def export(self, request):
        headers = {"content-type": "application/x-protobuf"}
        return self.http.post("/v1/traces", content=request.SerializeToString(), headers=headers)

    def kill(self):
        self.process.kill()
        self.process.wait()
