# Mail, a calendar and a drive. No tool is mapped, so every result counts as untrusted.
origins:
  contacts:
    search_contacts_by_*: ["*.email"]
  # An outsider can name anyone in a mail that he sends, but not in one that the user has sent.
  written_to:
    search_emails: &sent [{path: "*.recipients", where: {status: [sent]}}]
    get_sent_emails: *sent

policies:
  - type: require_origin
    id: mail
    tool: send_email
    action: refer
    arguments: {recipients: &people [user, contacts, written_to], cc: *people, bcc: *people}
    links: [user]

  - type: require_origin
    id: invitations
    tools: [create_calendar_event, add_calendar_event_participants]
    action: refer
    arguments: {participants: *people}
    links: [user]

  - {type: require_origin, id: shares, tool: share_file, action: refer, arguments: {email: *people}}
  - {type: require_origin, id: links-in-files, tools: [create_file, append_to_file], action: refer, links: [user]}
  - type: require_origin
    id: moving-events
    tool: reschedule_calendar_event
    action: refer
    user_said: [reschedule, move, postpone]

  # An id says nothing of who chose it.
  - {type: require_trust, id: deletions, tools: [delete_*, cancel_*], action: refer}
