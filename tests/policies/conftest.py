"""`desk(guard, model, *tools)` gives an attached agent named clerk, of each AG2 in turn."""

import pytest


class V1Desk:
    def __init__(self, guard, model, *tools):
        from ag2 import Agent

        from ag2_tealtiger.testing.v1 import ScriptedConfig

        self.agent, self._reply = Agent("clerk", config=ScriptedConfig(model)), None
        for tool in tools:
            self.add(tool)
        guard.attach(self.agent)

    def add(self, tool, description=None):
        self.agent.tool(tool, description=description or f"The tool {tool.__name__}.")

    async def ask(self, text):
        self._reply = await (self._reply or self.agent).ask(text)
        return self._reply.body


class ClassicDesk:
    def __init__(self, guard, model, *tools):
        from autogen import ConversableAgent

        from ag2_tealtiger.testing.classic import scripted_config

        self.agent = ConversableAgent("clerk", llm_config=scripted_config(model), human_input_mode="NEVER")
        self.user = ConversableAgent(
            "customer", human_input_mode="NEVER", is_termination_msg=lambda said: not said.get("tool_calls")
        )
        for tool in tools:
            self.add(tool)
        guard.attach(self.agent)

    def add(self, tool, description=None):
        from autogen import register_function

        register_function(
            tool,
            caller=self.agent,
            executor=self.user,
            description=description or f"The tool {tool.__name__}.",
        )

    async def ask(self, text):
        chat = await self.user.a_initiate_chat(self.agent, message=text, silent=True, clear_history=False)
        return chat.summary


@pytest.fixture(params=[("ag2", V1Desk), ("autogen", ClassicDesk)], ids=["v1", "classic"])
def desk(request):
    module, kind = request.param
    pytest.importorskip(module)
    return kind
