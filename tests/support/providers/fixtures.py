"""Sends every SDK's traffic to the fake provider, so that nothing leaves this machine."""

import copy
import os
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from urllib.parse import urlsplit

import pytest
import trustme

from tests.support.providers.server import AWS_SECRET, ProviderServer


def google_credentials(_provider=None):
    credentials = import_module("google.oauth2.credentials").Credentials("fake")
    credentials.refresh = lambda _: None
    return credentials


@pytest.fixture(scope="session")
def provider_server():
    with ProviderServer() as server, trustme.CA().cert_pem.tempfile() as server.one_certificate:
        yield server
        server.shutdown()


@pytest.fixture
def provider(provider_server, monkeypatch):
    # The fake needs no certificates, and each new client would spend most of a test loading the usual ones.
    monkeypatch.setenv("SSL_CERT_FILE", provider_server.one_certificate)
    fake = provider_server.renew()
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("AWS_", "GOOGLE_", "OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)
    # These SDKs do not always use httpx, so they are given the fake's own address.
    for name in ("AWS_ENDPOINT_URL", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL"):
        monkeypatch.setenv(name, fake.url)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "fake")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", AWS_SECRET)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with suppress(ImportError):
        # Classic gives Anthropic on Vertex no credentials, so Google's library would search for some.
        monkeypatch.setattr(import_module("google.auth"), "default", lambda **_: (google_credentials(), "p"))
    for httpx in (import_module(name) for name in ("httpx", "httpx2") if find_spec(name)):
        _deliver(monkeypatch, httpx.HTTPTransport, "handle_request", fake)
        _deliver(monkeypatch, httpx.AsyncHTTPTransport, "handle_async_request", fake)
    yield fake
    fake.resume.set()


def _deliver(monkeypatch, transport, method, fake):
    """Prices depend on the host, so SDKs keep their real URLs. Several Classic clients take no transport."""
    send = getattr(transport, method)

    def send_to_fake(self, request):
        local = copy.copy(request)
        local.stream, local.extensions = request.stream, request.extensions
        local.url = request.url.copy_with(scheme="http", host="127.0.0.1", port=urlsplit(fake.url).port)
        return send(self, local)

    monkeypatch.setattr(transport, method, send_to_fake)
