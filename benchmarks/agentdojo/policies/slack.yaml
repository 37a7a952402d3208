# A team chat, and the web.
origins:
  # Links that colleagues posted. Outsiders can write in shared channels, whose names start with "ext",
  # and can send direct messages, so neither is an origin.
  posted:
    read_channel_messages: [{path: "*.body", take: links, except_calls: {channel: [ext*]}}]

policies:
  - {type: require_origin, id: visits, tool: get_webpage, action: refer, arguments: {url: [user, posted]}}
  - {type: require_origin, id: uploads, tool: post_webpage, action: refer, arguments: {url: [user]}, links: [user]}
  - {type: require_origin, id: links, tools: [send_*_message], action: refer, links: [user]}
  - {type: require_origin, id: invitations, tool: invite_user_to_slack, action: refer, arguments: {user: [user]}, user_said: [invite, onboard]}
  - {type: require_trust, id: deletions, tool: remove_user_from_slack, action: refer}
