"""What both AG2s' model clients have in common."""

OUTPUT_CAPS = ("max_completion_tokens", "max_output_tokens", "max_tokens", "num_predict")
"""The settings by which providers cap a reply's tokens."""

_PRICE_LIST_NAMES = {
    "bedrock": "aws",
    "gemini": "google",
    "responses": "openai",
    "vertexai": "google",
    "xai": "x-ai",
}


def price_list_name(provider: str) -> str | None:
    """What genai-prices calls the provider that AG2 knows by this name."""
    return _PRICE_LIST_NAMES.get(provider, provider) or None
