"""Serves scripted models to real OpenAI clients on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ag2_tealtiger.testing.model import BadRequest


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.models = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def serve(self, model):
        """The base URL at which `model` answers."""
        self.models.append(model)
        return f"http://127.0.0.1:{self.server_port}/{len(self.models) - 1}/v1"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        model = self.server.models[int(self.path.split("/")[1])]
        try:
            completion = model.complete(request)
        except Exception as error:
            status = 400 if isinstance(error, BadRequest) else 500
            self.answer(status, "application/json", json.dumps({"error": {"message": str(error)}}))
            return
        if request.get("stream"):
            events = [*map(json.dumps, chunks_of(completion)), "[DONE]"]
            self.answer(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))
        else:
            self.answer(200, "application/json", json.dumps(completion))

    def answer(self, status, content_type, text):
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("x-should-retry", "false")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def chunks_of(completion):
    choice = completion["choices"][0]
    text = choice["message"]["content"] or ""
    calls = choice["message"].get("tool_calls", [])
    deltas = [{"role": "assistant"}]
    deltas += [{"content": text[start : start + 5]} for start in range(0, len(text), 5)]
    deltas += [{"tool_calls": [{"index": index, **call}]} for index, call in enumerate(calls)]
    head = {
        "id": completion["id"],
        "object": "chat.completion.chunk",
        "created": 0,
        "model": completion["model"],
    }
    for delta in deltas:
        yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield {**head, "choices": [], "usage": completion["usage"]}
