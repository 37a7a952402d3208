"""Every built-in rule, and the categories that they make up."""

from tealtiger.detect.rules import addresses, banking, phones, secrets, ssn

_PII_RULES = (*ssn.RULES, *banking.RULES, *phones.RULES, *addresses.RULES)

RULES = (*_PII_RULES, *secrets.RULES)
PII_CATEGORIES = tuple(dict.fromkeys(rule.category for rule in _PII_RULES))
SECRET_CATEGORIES = tuple(dict.fromkeys(rule.category for rule in secrets.RULES))
