"""The table: every provider client of both AG2s, with what genai-prices says that its responses cost."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from inspect import isfunction

import genai_prices
import pytest

from tests.support.providers.fixtures import google_credentials
from tests.support.providers.server import AWS_SECRET
from tests.support.providers.xai_server import xai_host

QUESTION = "What is the weather in Oslo?"
CLAUDE = "claude-sonnet-4-6"
BEDROCK_CLAUDE = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"


@dataclass(frozen=True)
class Row:
    name: str
    sdk: str
    """The module that has to be installed."""
    client: str
    """A config class of 1.x, or an `api_type` of Classic."""
    model: str
    price: tuple[str, str] | None
    """The provider and flavor in genai-prices. None if it has no price for the model."""
    options: dict = field(default_factory=dict)
    """For the config. A function among them is called with the fake provider."""
    own_cap: int | None = None
    """The cap that the client sends by itself, or because of `options`."""
    can_stream: bool = True
    can_cap: bool = True
    extra_usage: dict = field(default_factory=dict)
    streams: bool = False

    def __str__(self):
        return f"{'classic' if self.is_classic else 'v1'}-{self.name}{'-streamed' if self.streams else ''}"

    @property
    def is_classic(self):
        return not self.client.endswith("Config")

    def agent(self, provider, **options):
        """Skips the test if this AG2 or this SDK is not installed."""
        pytest.importorskip("autogen" if self.is_classic else "ag2")
        pytest.importorskip(self.sdk)
        if not self.is_classic and find_spec("autogen"):
            pytest.skip("The SDKs here are the ones that Classic asks for, which 1.x cannot use.")
        provider.extra_usage = self.extra_usage
        options = {**self.options, **options}
        options = {name: value(provider) if isfunction(value) else value for name, value in options.items()}
        options = {name: value for name, value in {"api_key": "k", **options}.items() if value is not None}
        return self._classic_agent(options) if self.is_classic else self._v1_agent(options)

    def _classic_agent(self, options):
        from autogen import ConversableAgent, LLMConfig

        streaming = {"stream": True} if self.streams else {}
        config = LLMConfig({"api_type": self.client, "model": self.model, **options, **streaming})
        return ConversableAgent("assistant", llm_config=config, human_input_mode="NEVER")

    def _v1_agent(self, options):
        from ag2 import Agent, config

        if not hasattr(config, self.client):
            pytest.skip(f"This release has no {self.client}.")
        streaming = {"streaming": True} if self.streams else {}
        try:
            client = getattr(config, self.client)(model=self.model, **options, **streaming)
        except ImportError:
            pytest.skip(f"The installed {self.sdk} is a release for Classic.")
        return Agent("assistant", "Be brief.", config=client, response_schema=None if self.can_cap else bool)

    async def ask(self, provider, prepare=None, around=nullcontext, **options):
        """Asks a new agent one question, after `prepare(agent)`."""
        agent = self.agent(provider, **options)
        if prepare:
            prepare(agent)
        return await self.question(agent, around)

    async def question(self, agent, around=nullcontext):
        """`around()` gives a context manager: a sync one for Classic, and an async one for 1.x."""
        if not self.is_classic:
            async with around():
                return await agent.ask(QUESTION)

        def ask():
            with around():
                return agent.generate_reply([{"role": "user", "content": QUESTION}])

        return await asyncio.to_thread(ask)

    def dollars(self, provider):
        """genai-prices' figure for everything that the provider billed, as a Decimal."""
        return sum(self.price_of(self._usage_in(each), each.get("service_tier")) for each in provider.billed)

    def price_of(self, usage, tier=None):
        if self.price is None:
            return 0
        context = {"service_tier": tier} if tier else None
        return genai_prices.calc_price(
            usage, self.model, provider_id=self.price[0], price_context=context
        ).total_price

    def _usage_in(self, response):
        if self.price is None:
            return None
        provider_id, flavor = self.price
        provider_id = "openai" if provider_id == "together" else provider_id  # it has prices but no extractor
        extractor = genai_prices.data_snapshot.get_snapshot().find_provider(None, provider_id, None)
        return extractor.extract_usage(response, api_flavor=flavor)[1]


def _vertex_credentials(provider):
    """Its gRPC needs a certificate, so the fake is reached by the same client's REST transport."""
    import vertexai

    credentials = google_credentials(provider)
    vertexai.init(project="p", credentials=credentials, api_transport="rest", api_endpoint=provider.url)
    return credentials


def _httpx_client(_):
    import httpx

    return httpx.AsyncClient()


CHAT, RESPONSES = ("openai", "chat"), ("openai", "responses")
ANTHROPIC, GOOGLE, AWS = ("anthropic", "default"), ("google", "default"), ("aws", "default")
GEMINI, SDK = "gemini-2.5-pro", "google.genai"
AUDIO = {"prompt_tokens_details": {"audio_tokens": 9_000}}
IMAGE = {"candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 100}]}
SEARCH = {"citation_tokens": 300, "num_search_queries": 2}
AWS_KEYS = {
    "api_key": None,
    "aws_region": "us-east-1",
    "aws_access_key": "fake",
    "aws_secret_key": AWS_SECRET,
}

# Other providers behind the OpenAI client: a name, a URL, a model and its price.
COMPATIBLE = [
    ("grok", "https://api.x.ai/v1", "grok-4", ("x-ai", "chat")),
    ("grok-by-gateway", "https://gateway.example/v1", "grok-4", ("x-ai", "chat")),
    ("gemini", "https://generativelanguage.googleapis.com/v1beta/openai", GEMINI, ("google", "chat")),
    ("groq-oss", "https://api.groq.com/openai/v1", "openai/gpt-oss-120b", ("groq", "default")),
    ("groq-llama", "https://api.groq.com/openai/v1", "llama-3.3-70b-versatile", ("groq", "default")),
    (
        "router-llama",
        "https://openrouter.ai/api/v1",
        "meta-llama/llama-3.3-70b-instruct",
        ("openrouter", "chat"),
    ),
    ("router-qwen", "https://openrouter.ai/api/v1", "qwen/qwen3-32b", ("openrouter", "chat")),
    ("ollama", "http://localhost:11434/v1", "deepseek-r1:8b", None),
]


def _openai_rows(client):
    sonar = ("sonar-pro", ("perplexity", "default"), {"base_url": "https://api.perplexity.ai"})
    return [
        Row("openai", "openai", client, "gpt-4o", CHAT),
        Row("openai-reasoning", "openai", client, "gpt-5", CHAT),
        Row("openai-flex", "openai", client, "gpt-5", CHAT, {"extra_body": {"service_tier": "flex"}}),
        Row("openai-audio", "openai", client, "gpt-audio", CHAT, extra_usage=AUDIO),
        Row(
            "openai-extra-body", "openai", client, "gpt-4o", CHAT, {"extra_body": {"max_tokens": 5000}}, 5000
        ),
        Row("openai-sonar", "openai", client, *sonar, extra_usage=SEARCH),
        *(
            Row(f"openai-{name}", "openai", client, model, price, {"base_url": url})
            for name, url, model, price in COMPATIBLE
        ),
    ]


_VERTEX = {"api_key": None, "project": "p", "location": "us-central1", "credentials": google_credentials}
_BEDROCK = {"api_key": None, "region_name": "us-east-1"}
_DASHSCOPE = {"base_url": lambda provider: f"{provider.url}/api/v1"}
_FIXED = {"can_stream": False, "can_cap": False}
_V1 = [
    *_openai_rows("OpenAIConfig"),
    Row("responses", "openai", "OpenAIResponsesConfig", "gpt-5", RESPONSES),
    Row(
        "decisions",
        "openai",
        "OpenAIDecisionsConfig",
        "gpt-6-luna",
        ("openai-decisions", "default"),
        **_FIXED,
    ),
    Row("anthropic", "anthropic", "AnthropicConfig", CLAUDE, ANTHROPIC, own_cap=4096),
    Row("gemini", SDK, "GeminiConfig", GEMINI, GOOGLE),
    Row("gemini-httpx", SDK, "GeminiConfig", GEMINI, GOOGLE, {"http_client": _httpx_client}),
    Row("gemini-image", SDK, "GeminiConfig", "gemini-3-pro-image-preview", GOOGLE, extra_usage=IMAGE),
    Row("vertex", SDK, "VertexAIConfig", GEMINI, GOOGLE, _VERTEX),
    Row("bedrock", "aiobotocore", "BedrockConfig", BEDROCK_CLAUDE, AWS, _BEDROCK),
    Row("dashscope", "dashscope", "DashScopeConfig", "qwen-plus", None, _DASHSCOPE),
    Row("mistral", "mistralai", "MistralConfig", "mistral-large-latest", ("mistral", "default")),
    Row("ollama", "ollama", "OllamaConfig", "llama3.2", None, {"api_key": None}),
    Row("typesafe", "typesafe_sdk", "TypeSafeConfig", "jev-latest", ("typesafe", "default"), **_FIXED),
    Row("xai", "xai_sdk", "XAIConfig", "grok-4", ("x-ai", "default"), {"api_host": xai_host}),
    Row("zai", "zai", "ZAIConfig", "glm-4.6", ("zai", "chat")),
]

_AZURE = {"base_url": "https://shop.openai.azure.com", "api_version": "2024-10-21"}
_ON_VERTEX = {"api_key": None, "gcp_region": "us-east5", "gcp_project_id": "p", "gcp_auth_token": "fake"}
_CLASSIC_VERTEX = {"api_key": None, "project_id": "p", "credentials": _vertex_credentials}
_CLASSIC_VERTEX["response_validation"] = False  # otherwise the SDK raises when a cap cuts the reply
_CLASSIC = [
    *_openai_rows("openai"),
    Row("azure", "openai", "azure", "gpt-4o", ("azure", "chat"), _AZURE),
    Row("deepseek", "openai", "deepseek", "deepseek-chat", ("deepseek", "chat"), own_cap=8192),
    Row("openai_v2", "openai", "openai_v2", "gpt-4o", CHAT, can_stream=False),
    Row("responses", "openai", "responses", "gpt-5", RESPONSES, can_stream=False),
    Row("responses_v2", "openai", "responses_v2", "gpt-5", RESPONSES, can_stream=False),
    Row("anthropic", "anthropic", "anthropic", CLAUDE, ANTHROPIC, own_cap=4096),
    Row("anthropic_v2", "anthropic", "anthropic_v2", CLAUDE, ANTHROPIC, own_cap=4096, can_stream=False),
    Row("anthropic-bedrock", "boto3", "anthropic", BEDROCK_CLAUDE, ("aws", "anthropic"), AWS_KEYS, 4096),
    Row("anthropic-vertex", "anthropic", "anthropic", CLAUDE, ("google", "anthropic"), _ON_VERTEX, 4096),
    Row("gemini", "vertexai", "google", GEMINI, GOOGLE),
    Row("gemini-image", "vertexai", "google", "gemini-3-pro-image-preview", GOOGLE, extra_usage=IMAGE),
    Row("vertex", "vertexai", "google", GEMINI, GOOGLE, _CLASSIC_VERTEX),
    Row("bedrock", "boto3", "bedrock", BEDROCK_CLAUDE, AWS, AWS_KEYS, can_stream=False),
    Row("bedrock_v2", "boto3", "bedrock_v2", BEDROCK_CLAUDE, AWS, AWS_KEYS, can_stream=False),
    Row("cerebras", "cerebras", "cerebras", "gpt-oss-120b", ("cerebras", "chat")),
    Row("cohere", "cohere", "cohere", "command-r-plus", ("cohere", "default")),
    Row("groq", "groq", "groq", "llama-3.3-70b-versatile", ("groq", "default")),
    Row("mistral", "mistralai", "mistral", "mistral-large-latest", ("mistral", "default"), can_stream=False),
    Row("ollama", "ollama", "ollama", "llama3.2", None, {"api_key": None}),
    Row(
        "together",
        "together",
        "together",
        "meta-llama/Llama-3-8b-chat-hf",
        ("together", "chat"),
        own_cap=512,
        can_stream=False,
    ),
]

ROWS = [
    replace(row, streams=streams) for row in _V1 + _CLASSIC for streams in (False, True)[: 1 + row.can_stream]
]


def row_named(name):
    """By its test id, such as `v1-anthropic-streamed`."""
    return next(row for row in ROWS if str(row) == name)
