from importlib.util import find_spec

import pytest

collect_ignore_glob = [] if find_spec("ag2") else ["*"]


@pytest.fixture
def config_for(request):
    """AG2's real OpenAI client where `openai` is installed, and else the in-process one."""
    if not find_spec("openai"):
        from ag2_tealtiger.testing.v1 import ScriptedConfig

        return ScriptedConfig
    return request.getfixturevalue("openai_config_for")


@pytest.fixture
async def openai_config_for(model_server):
    from ag2.config import OpenAIConfig
    from openai import DefaultAsyncHttpxClient

    def config(model, **options):
        return OpenAIConfig(
            "gpt-4o",
            api_key="none",
            base_url=model_server.serve(model),
            http_client=client,
            **{"max_tokens": model.output_tokens, **options},
        )

    # Loading certificates for each client would take most of a test's time.
    async with DefaultAsyncHttpxClient(verify=False, trust_env=False) as client:
        yield config


@pytest.fixture
def desk(config_for):
    from tests.v1.support import Desk

    return Desk(config_for)
