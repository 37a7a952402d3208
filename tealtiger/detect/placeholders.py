"""What `tokenize` writes, such as [EMAIL_kqzmtb]. With no digit or vowel, an id is no word or number."""

ID_LETTERS = "bcdfghjkmnpqrstvwxz"
ID_LENGTH = 6
ANY_PLACEHOLDER = rf"\[[A-Z][A-Z0-9_]{{0,23}}_[{ID_LETTERS}]{{{ID_LENGTH}}}\]"
ANY_HIDDEN = rf"{ANY_PLACEHOLDER}|\[REDACTED:\w{{1,64}}\]"
