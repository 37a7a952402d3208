"""Watches the requests that provider SDKs really send during one model call. It imports neither AG2."""

from ag2_tealtiger.wire.blocks import a_metered, keep_installed, metered
from ag2_tealtiger.wire.meter import Payer

__all__ = ["Payer", "a_metered", "keep_installed", "metered"]
