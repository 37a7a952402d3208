"""Where each provider's API keeps what we read and write. Paths are as `documents` describes them."""

import re

from msgspec import Struct
from msgspec.structs import replace


class Api(Struct, frozen=True):
    url: re.Pattern[str]
    """Found in the URL's path. Its group `model` names the model if the body does not."""
    messages: tuple[str, ...]
    """The conversation. A request with none of these is something else that has a similar URL."""
    extractor: tuple[str, str]
    """The provider and flavor in genai-prices that read this shape of usage."""
    provider: str | None = None
    flavor: str = "default"
    """What the other providers in genai-prices call this shape."""
    prompts: tuple[str, ...] = ()
    """Input beside the conversation that may hold media."""
    stored: tuple[str, ...] = ()
    """Names of input that the provider keeps."""
    schemas: tuple[str, ...] = ("tools",)
    caps: tuple[str, ...] = ()
    """The fields that cap one choice's output. More servers obey the first than the second."""
    least_cap: int = 1
    choices: tuple[str, ...] = ()
    thinking: tuple[str, ...] = ()
    """Anthropic's thinking settings, whose budget has to stay below the cap."""
    usage: tuple[str, ...] = ("usage",)
    """In a response or in any event of a stream, like `stop`."""
    stop: tuple[str, ...] = ()
    """Why the model stopped."""


CHAT = Api(
    re.compile(r"(/deployments/(?P<model>[^/]+))?/chat/completions$"),
    messages=("messages",),
    extractor=("openai", "chat"),
    flavor="chat",
    schemas=("tools", "functions", "response_format"),
    caps=("max_tokens", "max_completion_tokens"),
    choices=("n",),
    usage=("x_groq.usage", "usage"),
    stop=("choices.*.finish_reason",),
)
RESPONSES = Api(
    re.compile(r"/responses$"),
    messages=("input", "prompt", "previous_response_id", "conversation"),
    extractor=("openai", "responses"),
    flavor="responses",
    prompts=("instructions",),
    stored=("conversation", "conversation.id", "previous_response_id"),
    schemas=("tools", "text.format"),
    caps=("max_output_tokens",),
    least_cap=16,
    usage=("usage", "response.usage"),
    stop=("incomplete_details.reason", "response.incomplete_details.reason", "response.status"),
)
ANTHROPIC = Api(
    re.compile(r"/messages$"),
    messages=("messages",),
    extractor=("anthropic", "default"),
    provider="anthropic",
    flavor="anthropic",
    prompts=("system",),
    schemas=("tools", "output_format", "output_config.format"),
    caps=("max_tokens",),
    thinking=("thinking",),
    usage=("message.usage", "usage"),
    stop=("stop_reason", "delta.stop_reason"),
)
GEMINI = Api(
    re.compile(r"/(?P<model>[^/]+):(generate|streamGenerate)Content$"),
    messages=("contents",),
    extractor=("google", "default"),
    provider="google",
    prompts=("systemInstruction",),
    stored=("cachedContent",),
    schemas=("tools", "generationConfig.responseSchema", "generationConfig.responseJsonSchema"),
    caps=("generationConfig.maxOutputTokens",),
    choices=("generationConfig.candidateCount",),
    usage=("usageMetadata",),
    stop=("candidates.*.finishReason", "promptFeedback.blockReason"),
)
CONVERSE = Api(
    re.compile(r"/model/(?P<model>.+)/converse(-stream)?$"),
    messages=("messages", "promptVariables"),
    extractor=("aws", "default"),
    provider="aws",
    prompts=("system",),
    schemas=("toolConfig.tools", "outputConfig"),
    caps=("inferenceConfig.maxTokens",),
    thinking=("additionalModelRequestFields.thinking", "additionalModelRequestFields.reasoning_config"),
    stop=("stopReason",),
)
OLLAMA = Api(
    re.compile(r"/api/(chat|generate)$"),
    messages=("messages", "prompt"),
    extractor=("openai", "responses"),
    provider="ollama",
    prompts=("system",),
    schemas=("tools", "format"),
    caps=("options.num_predict",),
    stop=("done_reason",),
)
COHERE = Api(
    re.compile(r"/v2/chat$"),
    messages=("messages",),
    extractor=("cohere", "default"),
    provider="cohere",
    schemas=("tools", "documents", "response_format"),
    caps=("max_tokens",),
    usage=("usage", "delta.usage"),
    stop=("finish_reason", "delta.finish_reason"),
)
DASHSCOPE = Api(
    re.compile(r"/aigc/(text|multimodal)-generation/generation$"),
    messages=("input.messages", "input.prompt"),
    extractor=("openai", "responses"),
    schemas=("parameters.tools", "parameters.response_format"),
    caps=("parameters.max_tokens",),
    choices=("parameters.n",),
    stop=("output.choices.*.finish_reason", "output.finish_reason"),
)
XAI = Api(
    re.compile(r"/xai_api\.Chat/GetCompletion$"),
    messages=("messages",),
    extractor=("x-ai", "default"),
    provider="x-ai",
    schemas=("tools", "response_format"),
    caps=("max_tokens",),
    choices=("n",),
    stop=("outputs.*.finish_reason",),
)
# These two answer a fixed question, so they have no cap.
DECISIONS = Api(
    re.compile(r"/decisions$"),
    messages=("input",),
    extractor=("openai-decisions", "default"),
    provider="openai-decisions",
    flavor="decisions",
    schemas=("questions",),
)
SYSTEM_ONE = Api(
    re.compile(r"/systemone$"),
    messages=("state",),
    extractor=("typesafe", "default"),
    provider="typesafe",
    flavor="systemone",
    schemas=("questions",),
)

APIS = (
    CHAT,
    RESPONSES,
    ANTHROPIC,
    GEMINI,
    CONVERSE,
    OLLAMA,
    COHERE,
    DASHSCOPE,
    DECISIONS,
    SYSTEM_ONE,
    replace(CHAT, url=re.compile(r"/completions$"), messages=("prompt",), caps=("max_tokens",)),
    replace(
        ANTHROPIC, url=re.compile(r"/model/(?P<model>.+)/invoke(-with-response-stream)?$"), provider="aws"
    ),
    replace(ANTHROPIC, url=re.compile(r"/(?P<model>[^/]+):(raw|streamRaw)Predict$"), provider="google"),
)
