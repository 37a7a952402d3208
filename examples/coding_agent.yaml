# Policies for an agent that works on the code in its working directory. To try them:
#   tealtiger policy test examples/coding_agent.yaml examples/coding_agent_cases.yaml
# The tests that it runs are code that it can edit, so run the agent in a sandbox too.
policies:
  - type: tool_allowlist
    id: known-tools
    allowed: [read_file, write_file, run_tests, run_shell_command, run_code, execute_code, fetch, query_database, deploy]

  - type: arg_validation
    id: workspace
    tools: [read_file, write_file]
    constraints:
      path: {required: true, within: [.]}

  # Git runs what its hooks and settings name, so a write there would get round the list of commands.
  - type: arg_validation
    id: not-git-itself
    tool: write_file
    constraints:
      path: {blocked_patterns: ['(?i)(^|[/\\])\.git([/\\]|$)']}

  - type: arg_validation
    id: shell
    tool: run_shell_command
    constraints:
      command: &shell
        required: true
        commands: [ls, wc, pwd, pytest, ruff check, git status]

  # The code tool of AG2 1.x, and Classic's code blocks.
  - {type: arg_validation, id: code-tool, tool: run_code, constraints: {code: *shell}}
  - {type: arg_validation, id: code-blocks, tool: execute_code, constraints: {blocks.*.code: *shell}}

  - type: arg_validation
    id: documentation-sites
    tool: fetch
    constraints:
      url: {required: true, hosts: [docs.example.com, "*.example.org"]}

  - type: arg_validation
    id: read-only-database
    tool: query_database
    constraints:
      query: {required: true, sql: read_only}

  - {type: secret_detection, id: hide-secrets, stages: [tool_result], action: redact}

  # run_tests must raise when a test fails. A shell command may change files too.
  - type: sequence
    id: tests-first
    tool: deploy
    requires: [run_tests]
    since: [write_file, run_shell_command, run_code, execute_code]
  - {type: sequence, id: no-fetch-after-data, tool: fetch, not_after: [query_database], action: refer}
  - {type: tool_blocklist, id: approve-deploys, blocked: [deploy], action: refer}
