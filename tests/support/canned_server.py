"""A provider on loopback whose answers a test writes out."""

import json
import threading
from contextlib import contextmanager
from http.server import ThreadingHTTPServer

from tests.support.model_server import Handler


class Canned(Handler):
    def do_GET(self):
        self.answer(200, "application/json", '{"output": []}')

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        answer = self.server.reply(request)
        if isinstance(answer, list):
            events = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in answer)
            self.answer(200, "text/event-stream", events)
        else:
            self.answer(400 if "error" in answer else 200, "application/json", json.dumps(answer))


@contextmanager
def canned_server(reply):
    """`reply` takes a request's body, and gives a document or the events of a stream."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Canned) as server:
        server.reply, server.requests, server.url = reply, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
