"""A TCP tunnel on loopback that a test can interrupt."""

import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class Tunnel(socketserver.ThreadingTCPServer):
    """Forwards `url` to `target_url`. While `is_interrupted`, it closes new connections at once."""

    daemon_threads = True

    def __init__(self, target_url):
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.target_port = urlsplit(target_url).port
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.is_interrupted = False
        self.forwarded_count = self.dropped_count = 0

    def finish_request(self, request, client_address):
        if self.is_interrupted:
            self.dropped_count += 1
            return
        self.forwarded_count += 1
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.target_port)) as target:
            peers = {request: target, target: request}
            while True:
                source = select.select(peers, [], [])[0][0]
                if not (chunk := source.recv(2**16)):
                    return
                peers[source].sendall(chunk)


@contextmanager
def open_tunnel(target_url):
    with Tunnel(target_url) as tunnel:
        threading.Thread(target=tunnel.serve_forever).start()
        try:
            yield tunnel
        finally:
            tunnel.shutdown()
