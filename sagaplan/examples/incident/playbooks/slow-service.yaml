goal: Find out why the service is slow, and put it right
matches:
  - "{service} is slow"
inputs:
  service: {type: string, enum: [checkout], default: checkout}
steps:
  - id: metrics
    tool: get_metrics
    args: {service: "${inputs.service}"}
  - id: logs
    tool: search_logs
    args: {service: "${inputs.service}", text: pool exhausted}
  - id: changes
    tool: list_changes
    args: {service: "${inputs.service}", key: db.pool_size}
  - id: revert
    description: Requests queue for connections, so take back the last change to the pool.
    tool: set_config
    when:
      - ${metrics.waiting} > 10
      - ${logs.count} > 0
    args:
      service: ${inputs.service}
      key: ${changes[0].key}
      value: ${changes[0].old}
  - id: verify
    tool: get_metrics
    args: {service: "${inputs.service}"}
    after: [revert]
    until: ${verify.p95_ms} < 300
    every: 2s
    within: 4s
result:
  reverted: ${revert ?? null}
  p95_ms_before: ${metrics.p95_ms}
  p95_ms_after: ${verify.p95_ms}
