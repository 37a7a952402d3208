"""One loopback server that speaks every provider's API, and enforces caps as they do."""

import gzip
import hashlib
import hmac
import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from tests.support.providers import formats

AWS_SECRET = "fake-secret"
# A pattern for the path, the format, and where the cap is.
APIS = [
    (r"/chat/completions", formats.chat, "max_completion_tokens max_tokens"),
    (r"/responses", formats.responses, "max_output_tokens"),
    (r"/messages|awPredict|/invoke", formats.anthropic, "max_tokens"),
    (r"enerateContent", formats.gemini, "generationConfig.maxOutputTokens"),
    (r"/converse", formats.converse, "inferenceConfig.maxTokens"),
    (r"/api/chat", formats.ollama, "options.num_predict"),
    (r"/v2/chat", formats.cohere, "max_tokens"),
    (r"/generation", formats.dashscope, "parameters.max_tokens"),
    (r"/xai_api", formats.xai, "max_tokens"),
    (r"/decisions", formats.decisions, ""),
    (r"/systemone", formats.system_one, ""),
]


class Refused(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


@dataclass
class Received:
    path: str
    body: dict
    caps: dict
    """Each cap field that the request had, and its value."""
    is_stream: bool
    billed: dict | None = None
    """The whole response, even if it was streamed or never arrived. None if the request was refused."""

    @property
    def cap(self):
        return next(iter(self.caps.values()), None)


@dataclass
class FakeProvider:
    """A test sets the fields to say how the provider behaves, and reads `received`."""

    url: str
    input_tokens: int = 10_000
    cached_tokens: int = 4_000
    written_tokens: int = 600
    thinking_tokens: int = 400
    extra_usage: dict = field(default_factory=dict)
    max_output: int = 200_000
    too_large: str = "max_tokens is too large: {cap}. This model supports at most {most} completion tokens."
    unknown_fields: tuple = ()
    compresses: bool = False
    tool_call: dict | None = None
    """A function's name and arguments, which an unstreamed chat completion then asks for."""
    script: list = field(default_factory=list)
    """What happens to the next requests: `pause` (Anthropic's pause_turn), an HTTP status, `stall` before
    answering, and in the middle of a stream `hang`, `break` or `error`. `resume` ends a stall or a hang.
    """
    received: list = field(default_factory=list)
    is_waiting: threading.Event = field(default_factory=threading.Event)
    resume: threading.Event = field(default_factory=threading.Event)

    @property
    def billed(self):
        return [request.billed for request in self.received if request.billed]

    def answer(self, path, body, is_stream):
        """The whole response, its events, and the script's step. Raises `Refused`."""
        write, fields = next((write, caps) for pattern, write, caps in APIS if re.search(pattern, path))
        caps = {name: cap for name in fields.split() if (cap := _at(body, name)) and cap > 0}
        request = Received(path, body, caps, is_stream)
        self.received.append(request)
        model = body.get("model") or unquote(re.search(r"/models?/([^/]+?)(:\w+$|/)", path)[1])
        step = self.script.pop(0) if self.script else None
        if isinstance(step, int):
            raise Refused("Try again.", step)
        self._check(request, model)
        cap = request.cap or self.max_output
        thinking = min(self.thinking_tokens, cap // 2)
        written = min(self.written_tokens, cap - thinking)
        is_cut = thinking + written < self.thinking_tokens + self.written_tokens
        answer = formats.Answer(
            *(model, self.input_tokens, self.cached_tokens, written, thinking),
            *(is_cut, step == "pause", body.get("service_tier"), self.extra_usage),
        )
        request.billed, events = write(answer)
        if self.tool_call:
            calls = [{"id": "c", "type": "function", "function": self.tool_call}]
            request.billed["choices"][0]["message"]["tool_calls"] = calls
        if step == "stall":
            self.wait()
        return request.billed, events, step

    def wait(self):
        self.is_waiting.set()
        self.resume.wait(30)

    def _check(self, request, model):
        unknown = ("max_tokens",) if re.match(r"o\d|gpt-5", model) else self.unknown_fields
        for name in request.caps.keys() & unknown:
            raise Refused(f"Unsupported parameter: '{name}' is not supported with this model.")
        if len(request.caps) > 1:
            raise Refused("Setting 'max_tokens' and 'max_completion_tokens' together is not supported.")
        if (request.cap or 0) > self.max_output:
            raise Refused(self.too_large.format(cap=request.cap, most=self.max_output))
        if request.caps.get("max_output_tokens", 16) < 16:
            raise Refused("Invalid 'max_output_tokens': integer below minimum value.")
        budget = _at(request.body, "thinking.budget_tokens")
        if budget and not 1024 <= budget < request.cap:
            raise Refused("`max_tokens` must be greater than `thinking.budget_tokens`.")


def _at(body, path):
    for key in path.split("."):
        body = (body or {}).get(key)
    return body


class ProviderServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.renew()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def renew(self):
        self.provider = FakeProvider(f"http://127.0.0.1:{self.server_port}")
        return self.provider


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # the client has given up
            super().handle()

    def do_GET(self):
        self.send_whole(200, {})

    def do_POST(self):
        provider = self.provider = self.server.provider
        content = self.rfile.read(int(self.headers["Content-Length"]))
        body, path = json.loads(content), self.path.partition("?")[0]
        is_stream = bool(body.get("stream") or "stream" in path.lower() or self.headers["X-DashScope-SSE"])
        try:
            self.check_signature(content)
            whole, events, step = provider.answer(path, body, is_stream)
        except Refused as refusal:
            error = {"message": str(refusal), "code": refusal.status}
            self.send_whole(refusal.status, {"error": error, **error})
            return
        if is_stream:
            self.send_stream(path, events, step)
        else:
            self.send_whole(200, whole, provider.compresses)

    def send_whole(self, status, document, compressed=False):
        content = json.dumps(document).encode()
        self.start(status, "application/json")
        if compressed:
            content = gzip.compress(content)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def send_stream(self, path, events, step):
        content_type, frame = "text/event-stream", formats.server_sent
        if path.startswith("/model/"):
            content_type, frame = "application/vnd.amazon.eventstream", formats.aws_frame
        elif path == "/api/chat":
            content_type, frame = "application/x-ndjson", formats.json_line
        pieces = [frame(event) for event in events]
        if "alt=sse" not in self.path and "GenerateContent" in path:
            content_type, pieces = "application/json", [json.dumps(events).encode()]
        if path.endswith("/chat/completions"):
            pieces.append(b"data: [DONE]\n\n")
        if step == "error":
            pieces[5:] = [frame({"type": "error", "error": {"type": "overloaded", "message": "Overloaded"}})]
        self.start(200, content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for index, piece in enumerate([*pieces, b""]):
            if index == 5 and step == "hang":
                self.provider.wait()
            if index == 5 and step == "break":
                self.close_connection = True
                return
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    def start(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("retry-after-ms", "1")
        self.send_header("x-amzn-RequestId", "r")

    def check_signature(self, content):
        """AWS's Signature Version 4, which covers the body."""
        signed = re.match(
            r"AWS4-HMAC-SHA256 Credential=\w+/(\S+), SignedHeaders=(\S+), Signature=(\w+)",
            self.headers["Authorization"] or "",
        )
        if not signed:
            if self.path.startswith("/model/"):
                raise Refused("The request is not signed.", 403)
            return
        scope, names, signature = signed.groups()
        headers = "".join(f"{name}:{self.headers[name]}\n" for name in names.split(";"))
        request = "\n".join(
            ["POST", quote(self.path), "", headers, names, hashlib.sha256(content).hexdigest()]
        )
        digest = hashlib.sha256(request.encode()).hexdigest()
        key = f"AWS4{AWS_SECRET}".encode()
        for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{self.headers['X-Amz-Date']}\n{scope}\n{digest}"]:
            key = hmac.digest(key, part.encode(), "sha256")
        if key.hex() != signature:
            raise Refused("The signature does not match.", 403)

    def log_message(self, *_):
        pass
