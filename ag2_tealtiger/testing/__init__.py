"""A scripted model for trying governed agents of either AG2 with no key and no network."""

from ag2_tealtiger.testing.model import Call, ScriptedModel

__all__ = ["Call", "ScriptedModel"]
