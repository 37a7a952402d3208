"""A loopback TCP proxy that can lose or slow down a server's replies."""

import re
import select
import socket
import socketserver
import threading
import time
from contextlib import suppress


class LossyProxy(socketserver.ThreadingTCPServer):
    """Stands before a local port. Connect to `url` instead, then set the attributes to cause faults."""

    daemon_threads = True
    block_on_close = False
    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream = ("127.0.0.1", port)
        self.url = f"redis://127.0.0.1:{self.server_address[1]}"
        self.replies_to_lose = 0
        """How many more calls of a script or routine reach the server but are not answered."""
        self.hang_up = True
        """Whether losing a reply closes the connection, or leaves it silent."""
        self.seconds_per_byte = 0
        self.script_calls = 0
        self._lock = threading.Lock()

    @classmethod
    def before(cls, url):
        """A proxy for the server of any URL."""
        port = re.search(r":(\d+)(?=/|$)", url)
        proxy = cls(int(port[1]))
        proxy.url = url.replace(port[0], f":{proxy.server_address[1]}")
        return proxy

    def should_lose(self, request):
        if b"EVAL" not in request[:32] and b" tealtiger." not in request[:32]:
            return False
        with self._lock:
            self.script_calls += 1
            lose = self.replies_to_lose > 0
            self.replies_to_lose -= lose
            return lose

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.upstream) as upstream:
            losing = False
            while True:
                source = select.select([self.request, upstream], [], [])[0][0]
                data = source.recv(1 << 16)
                if not data:
                    return
                if source is self.request:
                    losing = losing or self.server.should_lose(data)
                    upstream.sendall(data)
                elif not losing:
                    self.reply(data)
                elif self.server.hang_up:
                    return

    def reply(self, data):
        delay = self.server.seconds_per_byte
        if not delay:
            self.request.sendall(data)
            return
        for byte in data:
            time.sleep(delay)
            self.request.sendall(bytes([byte]))
