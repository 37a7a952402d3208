"""What is remembered of a tool's schema follows every edit to it."""

import pytest

from ag2_tealtiger.schemas import copied, schema_text


@pytest.mark.parametrize("default", [1, lambda: "which cannot be pickled"])
def test_an_edit_in_place_changes_the_text_and_leaves_a_copy_alone(default):
    schema = {"properties": {"limit": {"default": default, "minimum": 1}}}
    copy, text = copied(schema), schema_text(schema)
    assert text == str(schema)
    schema["properties"]["limit"]["minimum"] = True  # It is equal to 1, but a model reads it differently.
    assert schema_text(schema) == str(schema) != text == schema_text(copy)
