# Policies for an assistant that reads mail which anyone can write. To try them:
#   tealtiger policy test examples/mail_assistant.yaml examples/mail_assistant_cases.yaml
state:
  provenance:
    # The results of every other tool are untrusted.
    tool_sources: {search_contacts: tool_output, current_time: tool_output}

origins:
  # An address book that only the user edits. A mail's sender is no origin, since anyone can send mail.
  contacts: {search_contacts: ["*.email"]}

policies:
  - type: require_origin
    id: recipients
    tools: [send_email]
    action: refer
    arguments: {to: [user, contacts], cc: [user, contacts]}
    links: [user]

  - {type: require_origin, id: visits, tool: open_link, action: refer, arguments: {url: [user]}}

  - type: require_origin
    id: reminders
    tool: add_reminder
    action: refer
    user_said: [remind, reminder]
    words: {title: [user]}

  # A mail's id says nothing of who chose it, and a new contact would become an origin.
  - {type: require_trust, id: lasting-changes, tools: [delete_email, add_contact, add_forwarding_rule], action: refer}

  - {type: sequence, id: payslips-stay-here, tools: [send_email, open_link], not_after: [read_payslip]}

  # Origins bound where mail goes, and this bounds how much.
  - {type: rate_limit, id: mail-per-hour, tool: send_email, max_calls: 20, window_seconds: 3600, per: conversation, on_exceeded: deny}
