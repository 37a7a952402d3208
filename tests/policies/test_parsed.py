"""The checks that parse. These tests only ask for a decision: nothing here is run or fetched."""

import os
import sys

import pytest

from tealtiger import TealEngine
from tealtiger.policies import PolicyError, constraint
from tests.policies.support import call, judge


def reason(checks, value):
    policy = {"type": "arg_validation", "constraints": {"value": checks}}
    violations = judge(policy, call({"value": value})).violations
    assert all(found.code == "ARG_VALIDATION" for found in violations)
    return violations[0].reason if violations else None


def wrongly_judged(checks, good, bad):
    denied = [(value, why) for value in good if (why := reason(checks, value))]
    return denied + [value for value in bad if not reason(checks, value)]


@pytest.fixture
def work(tmp_path, monkeypatch):
    for folder in ("work/src/deep", "work-old", "home"):
        (tmp_path / folder).mkdir(parents=True)
    work = tmp_path / "work"
    links = {"out": "../home", "dangling": "../home/new", "in": "src/deep", "loop": "loop"}
    for name, target in links.items():
        (work / name).symlink_to(target)
    (work / "file").touch()
    (tmp_path / "alias").symlink_to(work)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(work)
    return work


def test_a_path_must_lead_into_the_folder(work):
    good = [work, f"{work}/", f"{work}/new/file", "a b.txt", "src/../a", "in/a", ".", "..a", "~$a.docx"]
    good += [f"{work.parent}/alias/src", ["a", "src/b"], "routes/$id.tsx", "file/a"]
    bad = [f"{work}-old/a", f"{work}/../home", "..", "out", "out/new/file", "dangling", "out/../a"]
    bad += ["in/../../a", "new/../out/a", "new/../../a", "loop/../out/a", "loop", "~", "~/a", "$HOME/a"]
    bad += ["a\0", "a\n", "", " /etc", "..\\a", "file:///etc", "s3://bucket/a", "a\udc80", "a" * 5000]
    bad += ["file/../out/a", "file/a/../../out", "a/" * 200, ["a", "../a"], 5, None, {"a": "b"}]
    for folder in (work, work.parent / "alias", "."):
        assert wrongly_judged({"within": [str(folder)]}, good, bad) == []


def test_a_relative_path_starts_where_the_tool_may_start_it(work, monkeypatch):
    within = {"within": [str(work)]}
    monkeypatch.chdir(work.parent / "home")
    assert wrongly_judged(within, [], ["a"]) == []
    assert wrongly_judged({**within, "relative_to": str(work)}, ["a"], ["../a", "out/a"]) == []
    monkeypatch.chdir(work / "src")
    assert wrongly_judged(within, ["a"], ["../a", "out/a"]) == []


def test_a_link_behind_a_path_too_long_to_resolve_is_not_overlooked(work):
    for _ in range(20):
        os.mkdir("d" * 240)
        os.symlink("d" * 240, "s")
        os.chdir("s")
    os.symlink(work.parent / "home", "out")
    os.chdir(work)
    assert "cannot be followed" in reason({"within": [str(work)]}, "s/" * 20 + "out/a")


def test_a_url_must_lead_to_a_listed_host():
    hosts = ["API.example.com", "*.example.org", "bücher.example", "192.0.2.1:8080", "[2001:db8::1]"]
    good = """https://api.example.com HTTP://API.Example.COM./a?b=c@d#e https://api.example.com:8443/@a
        https://a.b.example.org/ https://bücher.example/ü https://xn--bcher-kva.example
        http://192.0.2.1:8080/ http://[2001:DB8:0::1]:81/"""
    bad = r"""https://example.org https://badexample.org https://api.example.com.other.test https://.example.org
        https://api.example.com@other.test https://u:p@api.example.com https://other.test\@api.example.com
        https://api.example.com\.other.test https://other.test\.example.org https://other.test#.example.org
        https://other.test?.example.org https://other.test%2f.example.org https://%61pi.example.com
        https://other.test;.example.org https://api.example.com.. https:api.example.com https:///api.example.com
        //api.example.com api.example.com ftp://api.example.com file://api.example.com/a javascript:a
        https://faß.example.org https://api.example.com:99999 https://api.example.com:80:80 http://192.0.2.1/
        http://0xc0.0.2.1:8080 http://3221225985:8080 http://0300.0.2.1:8080 http://192.0.513:8080
        http://[::ffff:192.0.2.1]:8080 http://[2001:db8::1%25a]/ http://[2001:db8::1].other.test"""
    odd = ["https://api.exam\tple.com", " https://api.example.com", "https://api.example.com/\r\nA: b", "", 1]
    odd += ["https://\u0430pi.example.com", "https://api\u3002example.com", "https://a\uff0f.example.org"]
    assert wrongly_judged({"hosts": hosts}, good.split(), bad.split() + odd) == []


READS = r"""
SELECT updated_at, deleted, t.update, "insert", backup FROM t WHERE note = 'drop table t; -- it''s';
select count(*), max(a) filter (where b in (1, 2.5, 1e3)) from t group by c having sum(d) > 0 limit 5
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT * FROM n
(SELECT 1) UNION (SELECT 2)
SELECT rank() OVER (PARTITION BY a ORDER BY b), CAST(c AS decimal(9, 2)), d::varchar(5) FROM t
SELECT `order`, `first name` FROM `my-project.data.t` WHERE a = ? /* it's fine */ -- isn't it; yes
SELECT TOP 5 [Order Date], [Update] FROM [dbo].[t] WITH (NOLOCK)
SELECT a ->> 'b', a #>> '{c}', ARRAY['x', 'y'], e[1] FROM t WHERE f ~ '\d+' AND g = $1
SELECT date_trunc('day', now() - interval '1 day'), replace(a, '''', ''), pg_catalog.lower(b) FROM t
SELECT * FROM (VALUES (1, 'é')) AS v(a, b), generate_series(1, 3) g(n) WHERE a = :a OR b = %s
SELECT strftime('%Y', a), reports.margin(b) FROM pg_catalog.pg_tables --note
SELECT a * close, CASE WHEN a THEN 1 ELSE 0 END FROM t ORDER BY 1 OFFSET 1 ROWS FETCH NEXT 2 ROWS ONLY
EXPLAIN SELECT 1
EXPLAIN (ANALYZE, FORMAT JSON) SELECT 1
EXPLAIN QUERY PLAN SELECT 1
VALUES (1)
SHOW CREATE TABLE t
DESCRIBE shop.t
"""
WRITES = r"""
DELETE FROM t
SELECT 1; SELECT 2
SELECT 1; DROP TABLE t
WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d
WITH d AS (SELECT 1) INSERT INTO t SELECT * FROM d
WITH d AS (SELECT 1) REPLACE t SELECT * FROM d
SELECT * INTO copy FROM t
SELECT a FROM t INTO OUTFILE 'a'
SELECT * FROM (SELECT * FROM t FOR UPDATE) a
SELECT * FROM t FOR KEY SHARE
SELECT * FROM t LOCK IN SHARE MODE
SELECT * FROM t WITH (UPDLOCK)
EXPLAIN ANALYZE DELETE FROM t
EXPLAIN ANALYZE SELECT setval('s', 1)
EXPLAIN ANALYZE EXECUTE plan
DESCRIBE ANALYZE TABLE t FOR UPDATE
SELECT pg_sleep /**/ (1)
SELECT "pg_sleep"(1)
SELECT `sleep`(1)
SELECT mine.lower(a) FROM t
SELECT DISTINCT ON (a) wipe(a) FROM t
SELECT * FROM dblink('a', 'b') AS t(a int)
WITH wipe(a) AS (SELECT 1) SELECT wipe(a) FROM wipe
SELECT (5).pg_sleep
SELECT n.lo_unlink FROM generate_series(1, 9) n
SELECT s.nextval FROM dual
SELECT NEXT VALUE FOR s
SELECT @a := 1
SELECT 1 /*! , sleep(1) */
SELECT 1 /*M! , sleep(1) */
SELECT /*+ SET_VAR(a=1) */ 1
SELECT 1 /* /* */ ' */ ; DROP TABLE t -- '
SELECT 1 --sleep(1)
SELECT '\'' ; DROP TABLE t -- '
SELECT 'a\'; DROP TABLE t -- '
SELECT $$'$$; DROP TABLE t -- '
SELECT q'[']', wipe() FROM t -- '
SELECT 1 AS [a'] ; DROP TABLE t -- ']
SELECT a[' ] ; DROP TABLE t -- ']
SELECT 1 AS `a'` ; DROP TABLE t -- '`
SELECT 1 DELETE FROM t
SELECT 1.DELETE FROM t
SELECT 1 SHUTDOWN
SHOW SHUTDOWN
SHOW CREATE ROLE a
PRAGMA journal_mode = off
CALL wipe()
COPY t TO 'a'
SET a = 1
SELECT FROM WHERE (
-- nothing
"""


def test_a_query_must_change_nothing(caplog):
    good = [*READS.strip().splitlines(), "-- Today's\r\nSELECT a\r\nFROM t;\r\n"]
    bad = [*WRITES.strip().splitlines(), "", "SELECT 1 # '\n; DROP TABLE t -- '", "SELECT 1 -- \r, wipe()"]
    bad += ["SELECT sleep #> abs\n(5)", "SELECT 1\0", "SELECT ''' ' ''' ; DROP TABLE t -- '"]
    assert wrongly_judged({"sql": "read_only", "sql_functions": ["Reports.margin"]}, good, bad) == []
    assert "FROM" not in caplog.text


COMMANDS = {"commands": ["ls", "wc", "cat", "cd", "printf", "pytest", "git status"]}


def test_a_script_may_run_only_listed_commands():
    good = ["pytest -q tests/ 2>&1", "ls *.py | wc -l", "git  status -s", "'ls' \"a b\" 'c$(d)' e\\ f"]
    good += ["cd src && ls || ls ~; ls {a,b} &", "(cd src; ls)\n\n# rm a\nls # it's\n", "ls 2>/dev/null >&2"]
    good += ["wc -l < a", "ls &> /dev/null", "pytest \\\n  -k 'a and b' tests/a.py::b[1]", 'ls "a$" a#b']
    good += ["cat <<'E' | wc\n$(rm a)\nE\nls", "cat <<-E\n\ta\n\tE\n", "wc <<< a", "printf '%s\\n' é", ["ls"]]
    bad = [
        "rm -fr a",
        "lsof",
        "./ls",
        "/bin/ls",
        "LS",
        "git push",
        "git",
        "git -c a=b status",
        "git statuses",
    ]
    bad += [f"ls {joint} rm a" for joint in (";", "&&", "||", "|", "|&", "&", "\n", "\n\\\n", "\r#;")]
    bad += ["ls | sudo sh", "(rm a)", "{ rm a; }", "ls() { rm a; }; ls", "for a in b; do rm a; done"]
    bad += ["PATH=. ls", "LD_PRELOAD=a ls", "PATH=.; ls", "export PATH=.", "env ls", "printf -v PATH ."]
    bad += ["l?", "l[s]", "{ls,a}", "'git status'", "git stat*", "$a", "ls $a", "ls ${a:=b}", "ls $'\\x41'"]
    bad += ["ls $(rm a)", "ls `rm a`", 'ls "$(rm a)"', 'ls "`rm a`"', "cat <(rm a)", "ls $((a))", "((ls))"]
    bad += [f"ls {to}" for to in (">a", ">>a", "2>a", "&>a", ">&a", ">|a", "<>a", ">1", ">/dev/null/../a")]
    bad += [">a", "ls {PATH}>/dev/null", "cat </dev/tcp/a/1", "git >/dev/null push status"]
    bad += ["ls &>/dev/null rm a", "ls\n\\rm a", "ls a\\\n#;rm a", "ls\\\nof", 'ls "$\\\n(rm a)"', "ls 'a"]
    bad += ["cat <<E\n$(rm a)\nE", "cat <<E\n`rm a`\nE", "cat <<E >a\nb\nE", "cat <<E | sh\na\nE", "ls\0"]
    bad += ["cat <<E\n E\nls '\nE\nrm a\n'", "cat <<< $(rm a)", ["ls", "rm a"], 5]
    assert wrongly_judged(COMMANDS, good, bad) == []


@pytest.mark.parametrize(
    ("checks", "value", "why"),
    [
        (COMMANDS, "ls " + "a" * 20_000, "longer than 20,000"),
        (COMMANDS, "( " * 40 + "ls" + " )" * 40, "nested more than 32"),
        ({"sql": "read_only"}, "SELECT " + "1," * 10_000 + "1", "longer than 20,000"),
        ({"sql": "read_only"}, "SELECT " + "(" * 40 + "1" + ")" * 40, "nested more than 20"),
        ({"sql": "read_only"}, "SELECT " + "NOT " * 4000 + "1", "nested too deeply"),
        ({"sql": "read_only"}, "SELECT " + "CASE WHEN a THEN " * 900 + "1" + " END" * 900, "too deeply"),
        ({"sql": "read_only"}, "SELECT " + "struct(" * 19 + "1" + ")" * 19, "not known"),
        ({"sql": "read_only"}, "SELECT " + "a(1)." * 3000 + "b", "not known"),
        ({"hosts": ["a.test"]}, "http://a.test/" + "a" * 50_000, "longer than 50,000"),
    ],
    ids=range(9),
)
def test_a_value_past_a_limit_is_refused(checks, value, why):
    assert why in reason(checks, value)


@pytest.mark.parametrize(
    ("checks", "problem"),
    [
        *(
            ({"hosts": [host]}, "not a host")
            for host in ("https://a.test", "a.test/b", "*", "a*.test", "*.1")
        ),
        *(({"commands": [one]}, "one command") for one in ("git *", "ls; rm", "A=b ls", "ls 2>&1", " ")),
        ({"within": ["/srv/*"]}, "not a folder"),
        ({"within": ["$HOME"]}, "not a folder"),
        ({"sql": "readonly"}, "read_only"),
        ({"relative_to": "/srv"}, "no effect without 'within'"),
    ],
)
def test_a_mistake_is_an_error_at_load(checks, problem):
    with pytest.raises(PolicyError, match=problem):
        reason(checks, "")


@pytest.mark.parametrize(
    ("checks", "library", "extra"),
    [({"sql": "read_only"}, "sqlglot", "sql"), (COMMANDS, "tree_sitter_bash", "shell")],
)
def test_a_missing_extra_is_an_error_at_load(checks, library, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"tealtiger.policies.parsed.{extra}", raising=False)
    constraint._parser.cache_clear()
    with pytest.raises(PolicyError, match=rf"pip install 'ag2-tealtiger\[{extra}\]'"):
        TealEngine([{"type": "arg_validation", "constraints": {"value": checks}}])
