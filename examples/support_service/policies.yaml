policies:
  - {type: cost_limit, id: user-month, max: 2, per: [tenant, user], period: month}
  - {type: cost_limit, id: tenant-month, max: 200, per: tenant, period: month}
  - {type: total_limit, id: refunds, tool: refund, argument: amount, max: 1000, per: tenant, period: day}
  - {type: condition, id: large-refunds, tools: [refund], when: "args.amount > 100", action: refer}
