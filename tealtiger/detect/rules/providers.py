"""Keys and tokens that their provider marks with a prefix."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from tealtiger.detect.rule import Piece, Rule, Span, compiled, compiled_by_name, end_of, value_rule
from tealtiger.detect.rules.context import text_before
from tealtiger.detect.rules.credentials import is_dummy_token
from tealtiger.detect.syntax import WORD_START

_HEX = "[a-fA-F0-9]"
_UPPER = "[A-Z0-9]"
_ALNUM = "[A-Za-z0-9]"
_URL_SAFE = r"[\w=-]"
_DOTTED = r"[\w.=-]"
_BASE64 = r"[\w+/=-]"
_PATH = r"[\w/@-]"

# For each provider: the prefix, the alphabet of what follows, and the least length of that.
_FORMATS = {
    "openai_key": {
        "OpenAI": ("sk-(proj|svcacct|admin|None)-", _URL_SAFE, 16),
        "OpenAI, older keys": ("sk-", _ALNUM, 20),
    },
    "anthropic_key": {"Anthropic": ("sk-ant-", _URL_SAFE, 16)},
    "ai_service_key": {
        "Anyscale": ("esecret_", _ALNUM, 20),
        "Apify": ("apify_api_", _ALNUM, 30),
        "Cartesia": ("sk_car_", r"\w", 20),
        "Cerebras": ("csk-", _ALNUM, 30),
        "Cursor": ("key_", _HEX, 64),
        "ElevenLabs": ("sk_", _HEX, 48),
        "Firecrawl": ("fc-", _HEX, 32),
        "Fireworks": ("fw_", _ALNUM, 22),
        "Groq": ("gsk_", _ALNUM, 30),
        "Hugging Face": ("hf_|api_org_", _ALNUM, 30),
        "Jina": ("jina_", _URL_SAFE, 50),
        "Langfuse": ("sk-lf-", _URL_SAFE, 30),
        "LangSmith": ("lsv2_(pt|sk)_", _URL_SAFE, 30),
        "LlamaCloud": ("llx-", _ALNUM, 40),
        "NVIDIA": ("nvapi-", _URL_SAFE, 30),
        "OpenRouter": ("sk-or-v1-", _ALNUM, 30),
        "Perplexity": ("pplx-", _ALNUM, 30),
        "Pinecone": ("pcsk_", _URL_SAFE, 30),
        "Replicate": ("r8_", _ALNUM, 30),
        "RunPod": ("rpa_", _ALNUM, 30),
        "Tavily": ("tvly-", _URL_SAFE, 30),
        "Together": ("tgp_v1_", _URL_SAFE, 40),
        "Weights & Biases": ("wandb_v1_", r"\w", 60),
        "xAI": ("xai-", _ALNUM, 30),
    },
    "aws_key": {
        "AppSync": ("da2-", "[a-z0-9]", 26),
        "Bedrock": ("ABSK|bedrock-api-key-", _BASE64, 28),
        "Marketplace": (r"amzn\.mws\.", _URL_SAFE, 36),
        "Session tokens": ("IQoJb3JpZ2lu|F[wQ]oGZXIvYXdz", _BASE64, 60),
    },
    "google_key": {
        "API keys": ("AIza", _URL_SAFE, 30),
        "Gemini": (r"AQ\.Ab8", _URL_SAFE, 40),
        "Firebase messaging": (r"AAAA[\w-]{7}:APA91", _URL_SAFE, 100),
        "OAuth client secrets": ("GOCSPX-", _URL_SAFE, 24),
        "OAuth tokens": (r"ya29\.|1//0", _DOTTED, 24),
    },
    "cloud_token": {
        "Aiven": ("AVNS_", _URL_SAFE, 16),
        "Alibaba": ("LTAI", _ALNUM, 12),
        "ClickHouse": ("4b1d[a-z]*[A-Z]", _ALNUM, 28),
        "Cloudflare": (r"v1\.0-", _URL_SAFE, 160),
        "Cloudflare, API tokens": ("cf[ua]t_", _ALNUM, 40),
        "CockroachDB": ("CCDB1_", r"\w", 60),
        "Databricks": ("dapi", "[a-f0-9-]", 32),
        "DataStax": ("AstraCS:", r"[\w:]", 20),
        "Defined Networking": ("dnkey-", _URL_SAFE, 70),
        "DigitalOcean": ("do[opr]_v1_", _HEX, 32),
        "Docker Swarm": ("SWM(TKN|KEY)-1-", _BASE64, 40),
        "Doppler": (r"dp\.(pt|st|ct|sa|scim|audit)\.", _DOTTED, 24),
        "Dynatrace": (r"dt0[cs]\d\d\.", _DOTTED, 80),
        "Elastic": ("essu_", _URL_SAFE, 60),
        "Fly.io": ("fo1_|fm1[ar]_|fm2_", _BASE64, 40),
        "Grafana": ("glsa_|glc_|eyJrIjoi", _BASE64, 32),
        "Heroku": ("HRKU-", _URL_SAFE, 36),
        "MongoDB Atlas": ("mdb_sa_sk_", _URL_SAFE, 40),
        "Neon": ("npg_|napi_", _ALNUM, 12),
        "Netlify": ("nf[pcoub]_", _ALNUM, 36),
        "OpenShift": ("sha256~", _URL_SAFE, 43),
        "PlanetScale": ("pscale_(tkn|pw|oauth)_", _DOTTED, 32),
        "Pulumi": ("pul-", _HEX, 40),
        "Render": ("rnd_", _ALNUM, 24),
        "Scalingo": ("tk-us-", _URL_SAFE, 48),
        "Supabase": ("sbp_|sb_secret_", _URL_SAFE, 24),
        "Tailscale": ("tskey-", _URL_SAFE, 24),
        "Tencent": ("AKID", _ALNUM, 32),
        "Vault": (r"hv[sbr]\.", _DOTTED, 24),
        "Vercel": ("vc[aikpr]_", _URL_SAFE, 56),
        "Yandex": ("AQVN|y0_Ag", _URL_SAFE, 35),
    },
    "github_token": {
        "GitHub": ("gh[pousr]_", _ALNUM, 30),
        "GitHub, fine-grained": ("github_pat_", r"\w", 22),
    },
    "gitlab_token": {"GitLab": ("gl(pat|ptt|rt|dt|cbt|ft|ffct|imt|agent|oas|soat)-|GR1348941", _DOTTED, 20)},
    "package_token": {
        "Artifactory": ("AKCp|cmVmd", _ALNUM, 50),
        "Clojars": ("CLOJARS_", _ALNUM, 60),
        "crates.io": ("cio", _ALNUM, 32),
        "Docker Hub": ("dckr_[po]at_", _URL_SAFE, 24),
        "npm": ("npm_", _ALNUM, 32),
        "NuGet": ("oy2", "[a-z0-9]", 43),
        "PyPI": ("pypi-AgE", _URL_SAFE, 24),
        "RubyGems": ("rubygems_", _ALNUM, 32),
    },
    "slack_token": {
        "Slack": (r"(xoxe\.)?xox[abeoprs]-|xapp-", _URL_SAFE, 10),
        "Slack webhooks": (r"hooks\.slack\.com/(services|workflows|triggers)/", _PATH, 30),
    },
    "stripe_key": {
        "Stripe": ("[sr]k_(live|test|prod)_", _ALNUM, 10),
        "Stripe webhooks": ("whsec_", _BASE64, 24),
    },
    "service_token": {
        "1Password": ("ops_eyJ", _BASE64, 60),
        "1Password, secret keys": ("A3-[A-Z0-9]{6}-", "[A-Z0-9-]", 29),
        "Adafruit": ("aio_", _ALNUM, 28),
        "Adobe": ("p8e-", _URL_SAFE, 32),
        "Airtable": (r"pat[A-Za-z0-9]{14}\.", _HEX, 64),
        "Alchemy": (r"(alchemyapi\.io|alchemy\.com)/v2/", _URL_SAFE, 21),
        "Atlassian, Bitbucket": ("AT[AC]TT3|ATBB|BBDC-", _BASE64, 28),
        "Authress": (r"(sc|ext|scauth|authress)_[A-Za-z0-9]{5,30}\.\w{4,6}\.acc[_-]", r"[\w.+/=-]", 40),
        "Braintree": (r"access_token\$(production|sandbox)\$", r"[\w$]", 40),
        "Brevo": ("x(key|smtp)sib-", _URL_SAFE, 22),
        "Buildkite": ("bk(ua|a[ajr]|ct)_", _DOTTED, 40),
        "CircleCI": ("CCI(PAT|PRJ)_", _URL_SAFE, 40),
        "Contentful": ("CFPAT-", _URL_SAFE, 40),
        "Dependency-Track": ("odt_", _URL_SAFE, 32),
        "DevCycle": ("dvc_(server|mobile)_", _URL_SAFE, 10),
        "Discord bots": (r"[MNO][TDjz][\w-]{22,24}\.[\w-]{6}\.", _URL_SAFE, 27),
        "Discord webhooks": (r"discord(app)?\.com/api/webhooks/", _PATH, 48),
        "Dropbox": (r"sl\.", _DOTTED, 120),
        "Duffel": ("duffel_(test|live)_", _URL_SAFE, 40),
        "EasyPost": ("EZ[AT]K", _ALNUM, 54),
        "Facebook, Square": ("EAA", _URL_SAFE, 60),
        "Facebook, app tokens": (r"\d{15,16}[|%]", _URL_SAFE, 27),
        "Figma": ("figd_", _URL_SAFE, 22),
        "Flutterwave": ("FLWSECK(_TEST)?-", _URL_SAFE, 12),
        "Frame.io": ("fio-u-", _URL_SAFE, 64),
        "Harness": (r"[ps]at\.[\w-]{22}\.", _DOTTED, 45),
        "HubSpot": (r"pat-(na|eu)\d-", _URL_SAFE, 36),
        "Infracost": ("ico-", _ALNUM, 32),
        "Intra 42": ("s-s4t2(ud|af)-", _HEX, 64),
        "Ionic": ("ion_", _ALNUM, 42),
        "Linear": ("lin_(api|oauth)_", _ALNUM, 32),
        "Mailgun": ("key-", _HEX, 32),
        "MailerSend": (r"mlsn\.", _ALNUM, 30),
        "Mapbox": (r"[st]k\.eyJ", _DOTTED, 60),
        "New Relic": ("NR(AK|AA|II|IQ|JS|RA)-", _URL_SAFE, 19),
        "Notion": ("ntn_|secret_", _ALNUM, 40),
        "Octopus Deploy": ("API-", _UPPER, 26),
        "Paddle": ("pdl_(live|sdbx)_apikey_", r"\w", 50),
        "Plaid": ("access-(sandbox|development|production)-", _URL_SAFE, 36),
        "Polar": ("polar_[op]?at_", _URL_SAFE, 20),
        "PostHog": ("phx_", _ALNUM, 40),
        "Postman": ("PMAK-", _URL_SAFE, 22),
        "Prefect": ("pn[ub]_", _ALNUM, 36),
        "ReadMe": ("rdme_", _ALNUM, 70),
        "Resend": ("re_[A-Za-z0-9]{8}_", _ALNUM, 24),
        "Salesforce": ("00D[A-Za-z0-9]{12}!", _DOTTED, 90),
        "Segment, Sourcegraph": ("sgp_|slk_", _URL_SAFE, 40),
        "SendGrid": (r"SG\.", _DOTTED, 50),
        "Sentry": ("sntry[su]_", _BASE64, 22),
        "SettleMint": ("sm_[aps]at_", _ALNUM, 16),
        "Shippo": ("shippo_(live|test)_", _HEX, 40),
        "Shopify": ("shp(at|ca|pa|ss)_", _HEX, 32),
        "SonarQube": ("sq[upa]_", _HEX, 40),
        "Square": ("sq0(atp|csp)-|EAAA[B-Z]", _URL_SAFE, 22),
        "StackHawk": (r"hawk\.", _DOTTED, 41),
        "TeamCity": (r"eyJ0eXAiOiAiVENWMiJ9\.", _DOTTED, 60),
        "Teams webhooks": (r"webhook\.office\.com/webhookb2/|outlook\.office\.com/webhook/", _PATH, 80),
        "Telegram": (r"(bot)?\d{6,12}:AA", _URL_SAFE, 32),
        "Twilio": ("SK", _HEX, 32),
        "Typeform": ("tfp_", _DOTTED, 40),
        "X": ("A{21,23}[B-Z]", "[A-Za-z0-9%]", 70),
        "Xendit": ("xnd_(production|development)_", _ALNUM, 50),
        "Zapier": (r"hooks\.zapier\.com/hooks/catch/", _PATH, 12),
    },
    "private_key": {"age": ("AGE-SECRET-KEY-(PQ-)?1", _UPPER, 50)},
}
# Formats whose mark is not at the start: the category, the lead, the mark, and the rest.
_MARKED_INSIDE = {
    "Azure": ("cloud_token", r"[\w~.-]{3}\d", r"Q~[\w~.-]{30}", r"[\w~.-]*"),
    "Azure services": ("cloud_token", "[A-Za-z0-9]{52}", "JQQJ99[A-Za-z0-9]{10}", "[A-Za-z0-9=]*"),
    "Azure storage": (
        "cloud_token",
        "[A-Za-z0-9+/]{33,76}",
        r"(\+A(St|Ba|Mw)|ACDb)[A-Za-z0-9+/]{5}[AQgw]==",
        "",
    ),
    "Azure registries": ("cloud_token", "[A-Za-z0-9+/]{42}", r"\+ACR[A-D][A-Za-z0-9+/]{5}", ""),
    "MaxMind": ("service_token", "[A-Za-z0-9]{6}_[A-Za-z0-9]{29}", "_mmk", ""),
    "Mailchimp": ("service_token", "[0-9a-f]{32}", r"-us\d", r"\d?"),
    "Terraform": ("cloud_token", "[A-Za-z0-9]{14}", r"\.atlasv1\.[\w=-]{10}", r"[\w=-]*"),
}
_TRIGGER_LENGTH = 10  # Counting to each format's full length would make the DFA many times larger.
_BASE64_REVERSED = r"(?:[+/]|n\\+(?:r\\+)?)[A-Za-z0-9+/]{30}"
_LONGEST_HEAD = 256


def _read(category: str, formats: str, data: bytes, position: int) -> Iterator[Piece]:
    match = compiled_by_name(formats).match(data, position)
    if match is None:
        yield "", position, end_of(r"[^ \"]*+", data, position + 1, position + _LONGEST_HEAD)
        return
    start, end = match.span("token")
    token = match["token"].rstrip(b".")
    yield "", start, end
    if not is_dummy_token(token) and not _is_in_base64(data, start, end):
        yield category, start, start + len(token)
    yield "", end, end


def _is_in_base64(data: bytes, start: int, end: int) -> bool:
    """Sooner or later an image or a certificate holds any short prefix."""
    if not data[start : start + 8].isalnum():
        return False
    follows_more = compiled(_BASE64_REVERSED).match(text_before(data, start, 48)[::-1])
    return bool(follows_more or data.startswith((b"+", b"/"), end))


def _check_lead(lead: str, data: bytes, start: int, end: int) -> Span | None:
    match = compiled(rf"{lead}\Z").search(data, max(0, start - _LONGEST_HEAD), start)
    return (match.start(), end) if match else None


def _rules() -> Iterator[Rule]:
    for category, providers in _FORMATS.items():
        whole = "|".join(
            f"(?:{prefix}){alphabet}{{{least},}}+" for prefix, alphabet, least in providers.values()
        )
        readers = (partial(_read, category, f"{WORD_START}(?P<token>{whole})"),)
        prefixes = defaultdict(list)
        for prefix, alphabet, _ in providers.values():
            prefixes[alphabet].append(prefix)
        heads = (
            f"({'|'.join(group)}){alphabet}{{{_TRIGGER_LENGTH}}}" for alphabet, group in prefixes.items()
        )
        yield Rule(category, WORD_START, "|".join(heads), "", readers)
    for category, lead, mark, tail in _MARKED_INSIDE.values():
        yield value_rule(category, "", mark, "", partial(_check_lead, lead), tail=tail, behind=lead)


RULES = tuple(_rules())
