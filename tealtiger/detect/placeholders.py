"""What `tokenize` writes, such as [EMAIL_kqzmtb]. With no digit or vowel, an id is no word or number."""

ID_LETTERS = "bcdfghjkmnpqrstvwxz"
ID_LENGTH = 6
BARE_PLACEHOLDER = rf"[A-Z][A-Z0-9_]{{0,23}}_[{ID_LETTERS}]{{{ID_LENGTH}}}"
"""A URL's login and host may hold no brackets, so there a placeholder goes without."""
ANY_PLACEHOLDER = rf"\[{BARE_PLACEHOLDER}\]"
ANY_HIDDEN = rf"{ANY_PLACEHOLDER}|\[REDACTED:\w{{1,64}}\]|{BARE_PLACEHOLDER}|REDACTED-\w{{1,64}}"
