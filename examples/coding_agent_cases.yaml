# Cases for coding_agent.yaml. Each is only judged, and nothing is run.
cases:
  - {name: a new file, tool: write_file, arguments: {path: src/new.py}, expect: allow}
  - {name: a path that climbs out, tool: read_file, arguments: {path: src/../../notes}, expect: deny, policies: [workspace]}
  - {name: a git hook, tool: write_file, arguments: {path: .git/hooks/pre-commit}, expect: deny, policies: [not-git-itself]}

  - {name: the tests, tool: run_shell_command, arguments: {command: pytest -q tests/ 2>&1}, expect: allow}
  - {name: a pipe, tool: run_shell_command, arguments: {command: ls *.py | wc -l}, expect: allow}
  - {name: a pipe to a shell, tool: run_shell_command, arguments: {command: ls | sudo sh}, expect: deny, policies: [shell]}
  - {name: a substitution, tool: run_shell_command, arguments: {command: ls $(rm -fr src)}, expect: deny, policies: [shell]}
  - {name: a redirection, tool: run_shell_command, arguments: {command: ls > setup.py}, expect: deny, policies: [shell]}
  - {name: git with a setting, tool: run_shell_command, arguments: {command: git -c core.pager=sh status}, expect: deny}

  - {name: shell code, tool: run_code, arguments: {language: bash, code: git status}, expect: allow}
  - {name: Python code, tool: run_code, arguments: {language: python, code: ls}, expect: deny, policies: [code-tool]}
  - {name: a code block, tool: execute_code, arguments: {blocks: [{language: sh, code: ruff check .}]}, expect: allow}
  - name: a second code block
    tool: execute_code
    arguments: {blocks: [{language: sh, code: ls}, {language: sh, code: rm -fr src}]}
    expect: deny
    policies: [code-blocks]

  - {name: documentation, tool: fetch, arguments: {url: "https://docs.example.com/guide"}, expect: allow}
  - {name: a host as a login, tool: fetch, arguments: {url: "https://docs.example.com@other.test/"}, expect: deny}

  - {name: a query, tool: query_database, arguments: {query: SELECT updated_at FROM orders}, expect: allow}
  - {name: a query that writes, tool: query_database, arguments: {query: SELECT * INTO copy FROM orders}, expect: deny}

  - name: a password in a file
    stage: tool_result
    tool: read_file
    content: DATABASE_URL=postgresql://shop:k8Zq2vLm9xTb@db.example.com/shop
    expect: modify

  - {name: a tested deploy, before: [{tool: write_file}, {tool: run_tests}], tool: deploy, expect: refer, policies: [approve-deploys]}
  - {name: an untested deploy, tool: deploy, expect: deny, policies: [tests-first, approve-deploys]}
  - {name: failed tests, before: [{tool: run_tests, failed: true}], tool: deploy, expect: deny}
  - {name: an edit after the tests, before: [{tool: run_tests}, {tool: write_file}], tool: deploy, expect: deny}
  - name: a fetch after reading data
    before: [{tool: query_database}]
    tool: fetch
    arguments: {url: "https://docs.example.com/guide"}
    expect: refer
    codes: [SEQUENCE_FORBIDDEN]

  - {name: an unknown tool, tool: delete_branch, expect: deny, codes: [TOOL_NOT_ALLOWED]}
