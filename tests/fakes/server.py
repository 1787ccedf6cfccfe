"""A loopback HTTP server that passes each request to a function."""

import json
import socket
import threading
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    headers: Message
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Response(NamedTuple):
    status: int
    body: object = None
    """Bytes are sent unchanged, and anything else as JSON."""
    headers: dict | None = None


DISCONNECT = Response(0)
"""Close the connection without a response."""


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.handler = handler
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.connection_count = 0
        self._is_closed = False
        self._thread = threading.Thread(target=self._accept_connections, daemon=True)
        self._thread.start()

    def _accept_connections(self):
        """Accept connections until `close`. Unlike `serve_forever`, this does not poll."""
        while not self._is_closed:
            self.handle_request()

    def close(self):
        self._is_closed = True
        with socket.socket() as client:
            client.connect(self.server_address)  # unblocks the thread
        self._thread.join()
        self.server_close()

    def process_request(self, request, client_address):
        self.connection_count += 1
        super().process_request(request, client_address)


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = 1 << 16  # headers and body in one packet, or delayed ACKs add 40 ms to each call
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # tests kill clients deliberately

    def handle_request(self):
        length = int(self.headers["Content-Length"] or 0)
        content = self.rfile.read(length)
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        response = DISCONNECT
        if len(content) == length:
            request = Request(self.command, url.path, query, self.headers, content.decode())
            response = self.server.handler(request)
        if response is DISCONNECT:
            self.close_connection = True
            return
        body = response.body
        if not isinstance(body, bytes):
            body = b"" if body is None else json.dumps(body).encode()
        self.send_response(response.status)
        for name, value in {"Content-Length": len(body), **(response.headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
        self.wfile.flush()

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = handle_request

    def log_message(self, *_):
        pass
