"""The checks of arg_validation that parse a value. Each module loads its parser, so import it on use."""


class Refused(ValueError):
    """Why a value fails. The text follows "because" in a reason, and never quotes the value."""


def check_size(text: str, most: int) -> None:
    if len(text) > most:
        raise Refused(f"it is longer than {most:,} characters")
