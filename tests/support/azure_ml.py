"""An Azure ML workspace on loopback, for azureml-mlflow's real client classes.

Its files behave as that client expects: a path is claimed first and only once, and is then filled
as a blob. Tracking and the registry are a real server's, without logged models.
"""

import json
import ssl
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, unquote, urlsplit

import requests
from werkzeug.serving import make_ssl_devcert

SCOPE = "/subscriptions/s/resourceGroups/g/providers/Microsoft.MachineLearningServices/workspaces/w"
# The client downloads only from an address that has this in it. Here it is part of the path.
_BLOBS = "/account.blob.core.windows.net/container/"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _reply(self, status, body=b"", headers=()):
        self.send_response(status)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        given = {"Content-Type": "application/json", "Content-Length": len(body), **dict(headers)}
        for header in given.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def _answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        if url.path.startswith(_BLOBS):
            self._blob(unquote(url.path.removeprefix(_BLOBS)), body)
        elif url.path.startswith("/history/"):
            run, _, action = url.path.partition("/runs/")[2].partition("/artifacts")
            self._history(run, action, parse_qs(url.query), body)
        elif "logged-models" in url.path:
            self._reply(404)
        else:
            there = self.server.workspace.upstream + self.path.partition(SCOPE)[2]
            headers = {"Content-Type": "application/json"}
            answer = requests.request(self.command, there, data=body, headers=headers, timeout=60)
            self._reply(answer.status_code, answer.content)

    def _history(self, run, action, query, body):
        workspace = self.server.workspace
        claimed = workspace.claimed.setdefault(run, [])

        def address(path):
            return {"contentUri": f"{workspace.url}{_BLOBS}{run}/{quote(path)}?sig=x"}

        if action == "/batch/metadata":
            paths = [each["path"] for each in json.loads(body)["paths"]]
            conflict = {"code": "UserError", "message": "Resource Conflict: it already exists."}
            errors = {path: {"error": conflict} for path in paths if path in claimed}
            made = {path: address(path) for path in paths if path not in claimed}
            claimed += made
            self._reply(200, {"artifactContentInformation": made, "errors": errors})
        elif action == "/contentinfo":
            [path] = query["path"]
            self._reply(*((200, address(path)) if path in claimed else (404, {})))
        else:
            self._reply(200, {"value": [{"path": path} for path in claimed]})

    def _blob(self, name, body):
        workspace = self.server.workspace
        if self.command == "PUT":
            workspace.uploads[name] += 1
            if (answer := workspace.fault(name)) is None:
                workspace.blobs[name] = body
            self._reply(*answer or [201])
        elif (held := workspace.blobs.get(name)) is None:
            self._reply(404, b"", {"x-ms-error-code": "BlobNotFound"})
        else:
            extent = f"bytes 0-{len(held) - 1}/{len(held)}"
            self._reply(206, held, {"Content-Range": extent, "x-ms-blob-type": "BlockBlob"})

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _answer


def _sign_in(workspace):
    """Left to itself, the client would ask Azure for a token and for its clouds' addresses."""
    from azure.core.credentials import AccessToken
    from azureml.mlflow._common._cloud.cloud import KNOWN_CLOUDS
    from azureml.mlflow._internal.service_context_loader import _AzureMLServiceContextLoader
    from azureml.mlflow._internal.utils import ServiceContext

    user = SimpleNamespace(get_token=lambda *_, **__: AccessToken("x", int(time.time()) + 3600))
    context = ServiceContext(workspace.url, "s", "w", "g", user, cloud=KNOWN_CLOUDS["AzureCloud"])
    _AzureMLServiceContextLoader.add_service_context(workspace.uri, context)


@contextmanager
def workspace(folder, upstream):
    """`fault(blob)` gives None, or the status and the body that answer its upload."""
    certificate, key = make_ssl_devcert(str(folder / "azure"), host="localhost")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        host = f"localhost:{server.server_port}"
        server.workspace = made = SimpleNamespace(
            url=f"https://{host}",
            uri=f"azureml://{host}/mlflow/v1.0{SCOPE}",
            certificate=certificate,
            upstream=upstream,
            claimed={},
            blobs={},
            uploads=Counter(),
            fault=lambda blob: None,
        )
        _sign_in(made)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield made
        finally:
            server.shutdown()
