"""The built-in categories, and the rules that find them."""

from tealtiger.detect.rule import Rule

PII_CATEGORIES = (
    *("ssn", "credit_card", "iban", "phone", "email", "ip_address", "private_ip"),
    *("national_id", "passport", "drivers_license", "bank_account", "health_id"),
)
"""The names of all built-in categories of personal data."""
DEFAULT_PII_CATEGORIES = tuple(name for name in PII_CATEGORIES if name != "private_ip")
"""Those that `pii_block` looks for by default, which is all but `private_ip`."""
SECRET_CATEGORIES = (
    *("openai_key", "anthropic_key", "ai_service_key", "aws_key", "google_key", "cloud_token"),
    *("github_token", "gitlab_token", "package_token", "slack_token", "stripe_key", "service_token"),
    *("private_key", "jwt", "url_password", "password", "generic_secret"),
)
"""The names of all built-in categories of secrets."""
BUILT_IN_CATEGORIES = (*PII_CATEGORIES, *SECRET_CATEGORIES)


def rules_of(categories: frozenset[str]) -> list[Rule]:
    # Imported here, so that a program which never scans does not pay for the tables.
    from tealtiger.detect.rules import addresses, assignments, banking, identity, phones, providers, secrets

    families = (addresses, assignments, banking, identity, phones, providers, secrets)
    return [rule for family in families for rule in family.RULES if rule.category in categories]
