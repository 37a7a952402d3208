"""In a channel, only a human member is the user."""

import pytest

from ag2_tealtiger.testing import Call
from tests.policies.conversation import ANA, BOB, PLANTED, TO, Mail, origin_guard, send_all


@pytest.mark.parametrize("governed", [True, False], ids=["governed hub", "ungoverned hub"])
async def test_a_member_that_repeats_planted_text_is_not_the_user(start_chat, governed):
    chat, mail = await start_chat(origin_guard(arguments=TO), governed=governed), Mail()
    await chat.join("ann", [[Call("read_mail"), Call("find_contact")], PLANTED], tools=mail.tools)
    await chat.join("bob", [send_all()], tools=mail.tools)
    await chat.open(team=("ann", "bob"))
    await chat.round(f"Tell {ANA} and Bob about my mail.")
    assert sorted(mail.sent) == [ANA, BOB]
