"""Takes the images, sounds, videos and documents out of a message, in any provider's format."""

import base64
from types import NoneType
from typing import Any, Literal

from ag2_tealtiger.wire.documents import find, first_text
from tealtiger.usage import Media

Kind = Literal["image", "audio", "video", "document"]

# A part says what it is by its `type` or, if it has none, by a key.
_NAMES: dict[Kind, tuple[str, ...]] = {
    "image": ("image", "image_url", "input_image", "computer_screenshot", "image_generation_call"),
    "audio": ("audio", "audio_url", "input_audio"),
    "video": ("video", "video_url", "input_video"),
    "document": (
        *("document", "document_url", "file", "file_url", "input_file"),
        *("inlineData", "inline_data", "fileData", "file_data"),  # Gemini's, whose MIME type says more
    ),
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names}
_BASE64 = ("data", "source.data", "source.bytes", "file_data", "result", "input_audio")
_URLS = ("url", "image_url", "document_url")
# Only these lead to more parts. A tool's arguments may have a key such as `image` and be plain text.
_CONTAINERS = ("content", "parts", "output", "source", "toolResult", "functionResponse")
_PLAIN = {str, NoneType}


def without_media(value: Any, found: list[Media]) -> Any:
    """A copy of a message or of a part of one. What it leaves out is added to `found`."""
    if isinstance(value, list):
        # Most of a long history is plain messages, so they are passed over without a call.
        return [
            item
            if type(item) is dict
            and type(item.get("content")) in _PLAIN
            and "role" in item
            and "parts" not in item
            and "images" not in item
            else without_media(item, found)
            for item in value
        ]
    if not isinstance(value, dict):
        return value
    if "role" not in value and (media := _media_in(value)):
        found.append(media)
        return media.kind
    copy = {key: without_media(item, found) if key in _CONTAINERS else item for key, item in value.items()}
    copy.pop("thoughtSignature", None)  # Gemini's, which can hold a whole image
    if isinstance(copy.get("images"), list):  # Ollama's
        found.extend(Media("image", _bytes_of(str(image))) for image in copy.pop("images"))
    return copy


def _media_in(part: dict[str, Any]) -> Media | None:
    name = part.get("type")
    if not (name and isinstance(name, str)):
        name = next(filter(_KINDS.__contains__, part), "")
    inner = part.get(name, part)
    if name not in _KINDS or _is_text(inner) or find(part, "document.data"):  # the last is Cohere's text
        return None
    if isinstance(inner, str):
        inner = {"input_audio" if name == "input_audio" else "url": inner}
    url = first_text(inner, *_URLS) or ""
    data = first_text(inner, *_BASE64) or (url if url.startswith("data:") else None)
    mime_type = first_text(inner, "mimeType", "mime_type") or ""
    return Media(_KINDS.get(mime_type.partition("/")[0], _KINDS[name]), _bytes_of(data) if data else None)


def _is_text(document: Any) -> bool:
    is_given_as_text = first_text(document, "source.type") in ("text", "content")
    return is_given_as_text or bool(find(document, "source.text", "source.content"))


def _bytes_of(data: str) -> bytes | None:
    """From a data URL, or from base64 in either alphabet."""
    if data.startswith(("http:", "https:")):
        return None
    try:
        return base64.urlsafe_b64decode(data.rpartition(",")[2] + "==")
    except ValueError:
        return None
