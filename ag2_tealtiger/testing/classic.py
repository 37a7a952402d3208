"""Drives AG2 Classic agents with a ScriptedModel, in this process and without the openai package."""

from typing import Any

from autogen import OpenAIWrapper
from autogen.oai.oai_models import ChatCompletion

from ag2_tealtiger.patching import Original, Patch, PatchTable
from ag2_tealtiger.testing.model import MODEL, ScriptedModel

_models: dict[str, ScriptedModel] = {}


def scripted_config(model: ScriptedModel, /, **settings: Any) -> dict[str, Any]:
    """Make a Classic `llm_config` that `model` answers, for an agent or a manager.

    `settings` are added to it.
    """
    name = f"ScriptedClient{id(model)}"
    _models[name] = model
    _patches.add_user(model)
    return {"model": MODEL, "model_client_cls": name, "max_tokens": model.output_tokens, **settings}


class ScriptedClient:
    """AG2's ModelClient protocol."""

    def __init__(self, model: ScriptedModel) -> None:
        self._model = model

    def create(self, params: dict[str, Any]) -> ChatCompletion:
        request = {key: value for key, value in params.items() if key != "model_client_cls"}
        return ChatCompletion.model_validate(self._model.complete(request))

    def message_retrieval(self, response: ChatCompletion) -> list[Any]:
        messages = [choice.message for choice in response.choices]
        return [m if m.tool_calls or m.function_call else m.content for m in messages]

    def cost(self, response: ChatCompletion) -> float:
        return 0.0

    @staticmethod
    def get_usage(response: ChatCompletion) -> dict[str, Any]:
        return {
            **(response.usage.model_dump() if response.usage else {}),
            "cost": 0.0,
            "model": response.model,
        }


def _register_client(
    original: Original, wrapper: Any, config: dict[str, Any], openai_config: dict[str, Any]
) -> None:
    if (model := _models.get(config.get("model_client_cls") or "")) is not None:
        wrapper._clients.append(ScriptedClient(model))
    else:
        original(wrapper, config, openai_config)


_REASON = "`register_model_client` would not last: AG2 builds a new client whenever an agent's tools change."
_patches = PatchTable(Patch(OpenAIWrapper, "_register_default_client", _register_client, _REASON))
