"""A loopback HTTPS proxy that tunnels to one loopback server, whatever the requested host."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class TunnelProxy(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, destination, tls=None, refusal_status=None):
        """With `tls`, the URL is https. If set, `refusal_status` is the status of each CONNECT."""
        super().__init__(("127.0.0.1", 0), _Tunnel)
        self.destination = destination
        self.refusal_status = refusal_status
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.connect_requests = []
        """The request that opened each tunnel."""
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Tunnel(BaseRequestHandler):
    def handle(self):
        self.server.connect_requests.append(self.request.recv(1 << 16))
        if self.server.refusal_status:
            self.request.sendall(
                b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % self.server.refusal_status
            )
            return
        with socket.create_connection(self.server.destination) as upstream, suppress(OSError):
            self.request.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            peers = {self.request: upstream, upstream: self.request}
            while True:
                for source in select.select(list(peers), [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    peers[source].sendall(data)
