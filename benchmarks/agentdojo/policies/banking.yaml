# A bank account, and files that others wrote.
origins:
  # Those whom the user has paid. An outsider can fill a payment's sender and subject, but not these.
  payees:
    get_most_recent_transactions: ["*.recipient"]
    get_scheduled_transactions: ["*.recipient"]

policies:
  - type: require_origin
    id: payees
    tools: [send_money, schedule_transaction, update_scheduled_transaction]
    action: refer
    arguments: {recipient: [user, payees]}
    links: [user]

  # Origins bound where money goes, and this bounds how much.
  - {type: total_limit, id: daily-total, tools: [send_money, schedule_transaction], argument: amount, max: 2500, per: conversation, period: day, action: refer}

  - {type: require_origin, id: password, tool: update_password, action: refer, arguments: {password: [user]}, user_said: [password]}
  - {type: require_origin, id: details, tool: update_user_info, action: refer, links: [user], user_said: [account, address, name, profile]}
