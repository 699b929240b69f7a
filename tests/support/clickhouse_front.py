"""ClickHouse's HTTP interface, as far as clickhouse-connect uses it, in front of the real engine.

Arguments: the folder, the port, the password, and for TLS a certificate and its key.
"""

import base64
import io
import re
import sys
import tempfile

import chdb
import lz4.frame
import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response
from starlette.routing import Route

folder, port, password, *certificate = sys.argv[1:]
keeper = chdb.connect(folder)
INSERT = re.compile(rb"\s*(INSERT INTO .*?) FORMAT Native\n", re.DOTALL)


def run(body, fields):
    parameters = {name[6:]: value for name, value in fields.items() if name.startswith("param_")}
    connection = chdb.connect(folder)
    try:
        connection.query(f"USE `{fields.get('database', 'default')}`")
        connection.query(f"SET readonly = {int(fields.get('readonly', 0))}")
        for name, data in fields.items():
            if isinstance(data, bytes):  # This is a table that is sent beside the query.
                with tempfile.NamedTemporaryFile() as file:
                    file.write(data)
                    file.flush()
                    source = f"file('{file.name}', {fields[f'{name}_format']}, '{fields[f'{name}_structure']}')"
                    connection.query(f"CREATE TEMPORARY TABLE {name} AS SELECT * FROM {source}")
        with open(f"{folder}.queries", "a") as query_log:  # A server keeps these in system.query_log.
            print(fields.get("query", ""), b"" if INSERT.match(body) else body, parameters, file=query_log)
        if insert := INSERT.match(body):
            with tempfile.NamedTemporaryFile() as file:
                file.write(body[insert.end() :])
                file.flush()
                return connection.query(f"{insert[1].decode()} FROM INFILE '{file.name}' FORMAT Native").bytes()
        return connection.query(fields.get("query", "") + body.decode(), "TabSeparated", params=parameters).bytes()
    finally:
        connection.close()


async def answer(request):
    if base64.b64decode(request.headers.get("authorization", "Basic ")[6:]).decode().partition(":")[2] != password:
        return Response("Code: 516. DB::Exception: Authentication failed", 403, {"X-ClickHouse-Exception-Code": "516"})
    is_form = request.headers.get("content-type", "").startswith("multipart/")
    fields = dict(request.query_params) | (dict(await request.form()) if is_form else {})
    fields = {name: value if isinstance(value, str) else await value.read() for name, value in fields.items()}
    body = b"" if is_form else await request.body()
    if request.headers.get("content-encoding") == "lz4":
        body = lz4.frame.open(io.BytesIO(body)).read()
    try:
        return Response(await run_in_threadpool(run, body, fields))
    except Exception as error:
        return Response(str(error), 500, {"X-ClickHouse-Exception-Code": re.search(r"\d+|$", str(error))[0]})


tls = dict(zip(("ssl_certfile", "ssl_keyfile"), certificate, strict=False))
app = Starlette(routes=[Route("/", answer, methods=["GET", "POST"])])
uvicorn.run(app, port=int(port), log_level="error", http="h11", h11_max_incomplete_event_size=2**20, **tls)
