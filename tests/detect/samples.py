"""Made-up values of each category. Secrets are put together here so that secret scanners pass this file."""

import random
import string

from tealtiger.detect import Scanner, scan
from tealtiger.payload import encode

SCANNER = Scanner()
_RANDOM = random.Random(7)


def noise(size, alphabet=string.ascii_letters + string.digits):
    return "".join(_RANDOM.choices(alphabet, k=size))


def found_in(text):
    return [(finding.category, text[finding.start : finding.end]) for finding in scan(text)]


def categories_in(value, scanner=SCANNER):
    return scanner.categories_in(encode(value))


def key_marker(edge, kind="RSA "):
    return f"-----{edge} {kind}PRIVATE" + " KEY-----"


HEX = "0123456789abcdef"
SSN = "536-22-8147"
CARD = "4539148803436467"
EMAIL = "ana.silva@example.org"
KEY_LINES = [noise(64), noise(64), noise(10) + "=="]
PRIVATE_KEY = "\n".join([key_marker("BEGIN"), *KEY_LINES, key_marker("END")])

PII = [
    ("ssn", SSN),
    ("ssn", "536 22 8147"),
    ("ssn", "536.22.8147"),
    ("ssn", "123-45-6789"),
    ("ssn", "912-70-4821"),
    ("credit_card", CARD),
    ("credit_card", "4539 1488 0343 6467"),
    ("credit_card", "5425-2334-3010-9903"),
    ("credit_card", "2223000048410010"),
    ("credit_card", "374245455400126"),
    ("credit_card", "3742 454554 00126"),
    ("credit_card", "6011000991300009"),
    ("iban", "DE89370400440532013000"),
    ("iban", "GB29 NWBK 6016 1331 9268 19"),
    ("iban", "nl91abna0417164300"),
    ("iban", "CH93-0076-2011-6238-5295-7"),
    ("phone", "(212) 555-0187"),
    ("phone", "212-555-0187"),
    ("phone", "1-800-555-0187"),
    ("phone", "212.555.0187"),
    ("phone", "+12125550187"),
    ("phone", "+44 (0)20 7946 0321"),
    ("phone", "+91 98765 43210"),
    ("phone", "020 7946 0321"),
    ("phone", "06 39 98 12 34"),
    ("email", EMAIL),
    ("email", "o'neil+news@mail.example.co.uk"),
    ("email", "josé@bücher.example"),
    ("email", "ana%40example.org"),
    ("email", "ana [at] example [dot] org"),
    ("ip_address", "203.0.113.9"),
    ("ip_address", "2001:db8::8a2e:7334"),
    ("ip_address", "2001:db8:0:1:a:b:c:d"),
]
SECRETS = [
    ("openai_key", "sk-" + noise(48)),
    ("openai_key", "sk-" + "proj-" + noise(40) + "_" + noise(60)),
    ("anthropic_key", "sk-" + "ant-api03-" + noise(90) + "-AA"),
    ("ai_service_key", "hf" + "_" + noise(34)),
    ("ai_service_key", "gsk" + "_" + noise(52)),
    ("aws_key", "AK" + "IA" + noise(16, string.ascii_uppercase + "234567")),
    ("aws_key", "AS" + "IA" + noise(16, string.ascii_uppercase + "234567")),
    ("google_key", "AI" + "za" + noise(35)),
    ("google_key", "ya29" + "." + noise(80)),
    ("cloud_token", "dop" + "_v1_" + noise(64, HEX)),
    ("cloud_token", noise(3) + "8Q" + "~" + noise(34)),
    ("cloud_token", noise(14) + ".atlas" + "v1." + noise(67)),
    ("cloud_token", "pscale" + "_pw_" + noise(43)),
    ("service_token", noise(32, HEX) + "-us" + "14"),
    ("service_token", "pat" + noise(14) + "." + noise(64, HEX)),
    ("service_token", "MT" + noise(24) + "." + noise(6) + "." + noise(38)),
    ("github_token", "ghp" + "_" + noise(36)),
    ("github_token", "github" + "_pat_" + noise(22) + "_" + noise(59)),
    ("gitlab_token", "glpat" + "-" + noise(20)),
    ("package_token", "npm" + "_" + noise(36)),
    ("slack_token", "xoxb" + "-2048-4096-" + noise(24)),
    ("slack_token", "hooks.slack" + ".com/services/T0A1/B0B2/" + noise(24)),
    ("stripe_key", "sk" + "_live_" + noise(24)),
    ("service_token", "SG" + "." + noise(22) + "." + noise(43)),
    ("service_token", "7012345689" + ":AA" + noise(33)),
    ("jwt", "ey" + "J" + noise(30) + ".ey" + "J" + noise(3000) + "." + noise(43)),
    ("private_key", PRIVATE_KEY),
    ("private_key", "\n".join([key_marker("BEGIN", "OPENSSH "), *KEY_LINES, key_marker("END", "OPENSSH ")])),
]
VALUES = PII + SECRETS
