"""Passwords and keys where people keep them. Every value is made up when the tests start."""

import json

import pytest
import yaml

from tealtiger.detect import SECRET_CATEGORIES, Scanner
from tests.detect.samples import HEX, SCANNER, noise

SECRETS = Scanner(SECRET_CATEGORIES)
WORDS = " ".join(["correct", "horse", "battery", "staple"])
SIMPLE, MARKED, KEY = "hunter" + "22", "Tr0ub4" + "dor&3#x!", noise(12) + "7" + noise(19)

QUOTED = [
    'DB_PASSWORD="{}"',
    "export DB_PASSWORD='{}' # production",
    'db:\n  password: "{}"\n  port: 5432',
    '{{"user": "ana", "password": "{}"}}',
    "{{'passwd': '{}'}}",
    'password: str = "{}"',
    'password: Optional[str] = "{}"',
    "const dbPassword: string = `{}`;",
    'var password string = "{}"',
    'dbPass := "{}"',
    "'password' => '{}',",
    "define('DB_PASSWORD', '{}');",
    'source.setPassword("{}");',
    'connect(user="ana", password="{}")',
    'os.getenv("DB_PASSWORD", "{}")',
    'PASSWORD = """{}"""',
    '<add key="SmtpPassword" value="{}"/>',
    "<password>{}</password>",
    '- name: DB_PASSWORD\n  value: "{}"',
    "mysql -u root -p'{}' shop",
    'deploy --password "{}" --force',
    "CREATE USER ana WITH PASSWORD '{}';",
    "CREATE USER 'ana'@'%' IDENTIFIED BY '{}';",
    'requests.get(url, auth=("ana", "{}"))',
    'The password is "{}".',
    'JWT_SECRET="{}"',
    'password := []byte("{}")',
    'password = SecretStr("{}")',
    'String password =\n    "{}";',
    "const pass = process.env.DB_PASS || '{}';",
    '#define WIFI_PASS "{}"',
    "<name>db.password</name>\n<value>{}</value>",
]
TO_THE_END_OF_THE_LINE = [
    "DB_HOST=db\nDB_PASSWORD={}\nDB_PORT=5432",
    "DB_HOST=db\r\nDB_PASSWORD={}\r\nDB_PORT=5432",
    "\ufeffDB_PASSWORD={} # rotate it",
    "db:\n  password: {}\n  port: 5432",
    "[db]\npassword = {}\nport = 5432",
    "spring.datasource.password={}\n",
    "environment:\n  - POSTGRES_PASSWORD={}\n",
    "+SMTP_PASS={}\n",
    "password: |\n  {}\nport: 1",
    "Passwort: {}",
    "SECRET_KEY={}\n",
    "Server=db;User Id=sa;Password={};Encrypt=true",
    "Driver=x;UID=sa;PWD={};",
    "user,password\nana,{}\n",
]
ONE_WORD = [
    "PGPASSWORD={} psql -h db",
    "docker run -e MYSQL_ROOT_PASSWORD={} mysql",
    "mysql -u root -p{} shop",
    "sshpass -p {} ssh host",
    "redis-cli -h cache -a {} ping",
    "curl -u ana:{} https://example.com",
    "deploy --password={} --force",
    "deploy --password {} --force",
    "machine example.com login ana password {}",
    "machine example.com\n  login ana\n  password {}\n",
    "jdbc:mysql://db/shop?user=ana&password={}&ssl=true",
    "jdbc:oracle:thin:ana/{}@db:1521/shop",
    "host=db user=ana password={} dbname=shop",
    "db:5432:shop:ana:{}",
    "requirepass {}",
    "ENV DB_PASSWORD {}",
    'environment:\n  - "db.password={}"',
    "My password is {}, so try that.",
    "密码: {}",
]
KEYS = [
    "DATADOG_API_KEY={}",
    "OPENAI_KEY_PROD={}",
    'api_key: str = "{}"',
    'token = "{}"',
    "  client-secret: {}",
    '{{"apiKey": "{}"}}',
    "curl -H 'X-Api-Key: {}' https://example.com",
    "curl -H 'Authorization: Token {}' https://example.com",
    "https://example.com/v1?key={}&q=1",
    "//registry.example.com/:_authToken={}",
    "AccountName=shop;AccountKey={};EndpointSuffix=example.com",
    "login --token {}",
]
CASES = [
    *((template, value) for template in QUOTED + TO_THE_END_OF_THE_LINE for value in (WORDS, SIMPLE, MARKED)),
    *((template, value) for template in ONE_WORD for value in (SIMPLE, KEY)),
    *((template, value) for template in KEYS for value in (KEY, noise(32, HEX))),
    ('DB_PASSWORD="{}"\nNEXT=1', 'say \\"hi\\" it\'s 9'),
    ("password: '{}'\nnext: 1", "it''s \"9\" now"),
    ("DB_PASSWORD={}\nNEXT=1", "a\"b'c;d\\e9"),
    ('SIGNING_KEY="{}"\nNEXT=1', f"{KEY}\n{KEY}"),
    ("db:\n  password: |-\n    {}\n  port: 1", f"{WORDS}\n    {SIMPLE}"),
    ("db.password={}\nnext=1", f"{SIMPLE}\\\n  {SIMPLE}"),
    ("POSTGRES_PASSWORD={}\n", "sunshine"),
]
NOT_SECRETS = [
    "DB_PASSWORD=${DB_PASSWORD}\nAPI_KEY=$API_KEY\nTOKEN=$(cat token.txt)\nSECRET=\nPASSWORD=<your password>",
    "password: ${{ secrets.DB_PASSWORD }}\ntoken: '{{ vault_token }}'\nsecret: !Ref DbSecret",
    'password = os.environ["DB_PASSWORD"]\napi_key = settings.API_KEY\ntoken = get_token()',
    "def connect(user: str, password: str | None = None, api_key: SecretStr = ...) -> None:",
    "class Login:\n    password: str\n    secret: Optional[str]\n    passwd: SecretStr\n",
    "    self.password = password\n    connect(\n        password=password,\n        pwd=pw2,\n    )",
    "    password: The password to log in with.\n    secret: Used to sign cookies",
    'getpass("Password: ")\nprint("password: " + entered + "!")\nlabel = {"password": "Enter your password"}',
    'API_KEY="your-api-key-here"\nSECRET_KEY=changeme\nPASSWORD=********',
    "PASSWORD_FILE=/run/secrets/db\nPASSWORD_MIN_LENGTH=12345\nPWD=/home/ana\nMAX_TOKENS=100000",
    "arn:aws:secretsmanager:eu-west-1:123456789012:secret:Shop-a1b2c3 {MIME_KEY: A2UI_MIME_TYPE}",
    "message(CHECK_PASS \"found\") read.password('Password:') ['gss_keydata', 'gss_krb5_lucid_context_v1']",
    'PARTS_KEY = "a2a:extra_parts"',
    'FIELDS = ["password", "username"]\nACCESS_TOKEN = "access_token"',
    f'{{"next_page_token": "{KEY}", "public_key": "{KEY}", "idempotency_key": "{KEY}"}}',
    "The password is incorrect. Your password was changed. Tests pass: 100%",
    "mkdir -p build/output2 && docker run -p 8080:80 app",
    "INSERT INTO users (name, password) VALUES (?, ?), (%s, %s), (:name, :password)",
    'if line.startswith("-----BEGIN RSA PRIVATE' + ' KEY-----"):',
]


def gone(value):
    return SECRETS.redact(value, replace=lambda found: "[GONE]")


@pytest.mark.parametrize(("template", "value"), CASES, ids=lambda text: ascii(text)[:32])
def test_the_whole_secret_goes_and_nothing_else(template, value):
    text = template.format(value)
    assert {text[found.start : found.end] for found in SECRETS.scan(text)} == {value}
    assert gone({"file": text})["file"].replace('"[GONE]"', "[GONE]") == template.format("[GONE]").replace(
        '"[GONE]"', "[GONE]"
    )


@pytest.mark.parametrize(
    "template", ['DB_PASSWORD="{}"\nNEXT=1', "A=1\nDB_PASSWORD={}\nB=2", "DB_PASSWORD={}"]
)
def test_a_settings_file_is_read_inside_json_text(template):
    text = json.dumps({"file": template.format(WORDS), "size": 1})
    assert json.loads(gone(text)) == {"file": template.format("[GONE]"), "size": 1}


def test_a_field_is_a_name():
    fields = {"password": WORDS, "pin_passcode": 123456, "user": "ana", "note": "password=", "secret": None}
    assert gone(fields) == {**fields, "password": "[GONE]", "pin_passcode": "[GONE]"}


def test_yaml_is_still_yaml():
    text = f"db:\n  password: {WORDS}\n  secret: |\n    {KEY}\n    {KEY}\n  port: 1\n"
    assert yaml.safe_load(gone(text)) == {"db": {"password": "[GONE]", "secret": "[GONE]\n", "port": 1}}


@pytest.mark.parametrize("text", NOT_SECRETS, ids=lambda text: ascii(text)[:32])
def test_references_placeholders_and_code_are_not_secrets(text):
    assert [text[found.start : found.end] for found in SECRETS.scan(text)] == []


def test_a_providers_name_wins_over_the_generic_one():
    assert SECRETS.redact(f"TOKEN=ghp_{noise(36)}") == "TOKEN=[REDACTED:github_token]"


NOISE = "Qv7Lp2Xw9Rk4Zt6Bn8Md3Hs5"


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ('variable "db_password" {{\n  type    = string\n  default = "{}"\n}}', "plum tree"),
        ("[db]\n\thost = x\n\tpassword = {}\n", "plum-tree-lamp"),
        ("spring.datasource.password: {}\n", "plum is lamp post"),
        ("docker run -e 'mail_password={}' image", "plum tree;a=b"),
        ('[Service]\nEnvironment="bindPassword={}"\n', "plum&&tree"),
        ("keytool -storepass {} -v", "plumtree"),
        ('psql "host=db user=app password={} dbname=shop"', "plumtree"),
        ("dbSenha = '{}'", "plum4tree"),
        ("a senha é {}", "plum4tree"),
        ('$splunkToken .= "{}";', NOISE),
        ("shopToken,{},live", NOISE),
        ("VAULT_CLIENT_TOKEN={}", NOISE),
        ("wiki_pat: {}", NOISE),
        ("the client secret {} was used", NOISE),
        ("SIGN_KEY = '{}'", "v77*p2x!9rk4#t6bn8%d3hs5)q^w1e+r0y"),
    ],
)
def test_the_whole_value_goes_however_it_is_given(template, value):
    assert SCANNER.redact(template.format(value), replace=lambda _: "GONE").replace('"GONE"', "GONE") == (
        template.format("GONE").replace('"GONE"', "GONE")
    )


@pytest.mark.parametrize(
    "text",
    [
        "EVP_PKEY *EVP_PKEY_CTX_get0_pkey(EVP_PKEY_CTX *ctx);",
        "#define EVP_PKEY_EC NID_X9_62_id_ecPublicKey",
        "using RSA key " + "3B4FE6AC" * 5,
        "Cache restored from key: Linux-node-" + "9a03e8d4" * 5,
        '"token": "0x' + "9a03e8d4" * 5 + '"',
        f'"next_page_token": "{NOISE}", "clientToken": "{NOISE}"',
        "a single-pass compiler",
    ],
)
def test_a_name_beside_an_id_is_no_secret(text):
    assert SCANNER.scan(text) == []
