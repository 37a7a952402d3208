"""The tables that users' stateful policies keep."""

from typing import TypeVar

from tealtiger.store import tables

T = TypeVar("T")

# A pattern, since the modules that define our tables may not be loaded yet. Each one added since format 1
# starts with "teal", so that it takes no name that users have stored records under.
_BUILT_IN = (
    "teal.*|agents|contexts|costlimits|ended|entries|exposures|holds|latest|marks|namespace|pending"
    "|quotes|rates|referrals|referred|reminders|resets|seen|slots|streaks|warned"
)


class Table(tables.Table[T]):
    """Records of one type, by key. Values are shared through a cache, so never change one in place."""

    reserved_names = _BUILT_IN
