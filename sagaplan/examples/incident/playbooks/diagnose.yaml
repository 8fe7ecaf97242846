goal: Say why the service is slow, with the evidence, and change nothing
matches:
  - why is {service} slow
inputs:
  service: {type: string, enum: [checkout]}
steps:
  - id: metrics
    tool: get_metrics
    args: {service: "${inputs.service}"}
  - id: logs
    tool: search_logs
    args: {service: "${inputs.service}"}
  - id: changes
    tool: list_changes
    args: {service: "${inputs.service}"}
  - id: runbooks
    tool: search_knowledge
    when: ${logs.count} > 0
    args: {query: "${logs.top[0].text}", limit: 2}
  - id: diagnosis
    task: |
      Why is ${inputs.service} slow? A change that only came before the errors is a "correlation".
      It is a "cause" only if a runbook gives the mechanism and the metrics show it at work.
      Otherwise say "not enough evidence". As citations, give the ids that you rely on.
      Metrics: ${metrics}
      Errors: ${logs}
      Changes: ${changes}
      Runbooks: ${runbooks ?? null}
    returns:
      type: object
      properties:
        finding: {enum: [cause, correlation, not enough evidence]}
        explanation: {type: string}
        citations: {type: array, items: {type: string}}
      required: [finding, explanation, citations]
    fallback:
      tool: correlate
      args: {logs: "${logs}", changes: "${changes}"}
result:
  diagnosis: ${diagnosis}
  busiest_hour: ${logs.busiest_hour}
  unread: ${logs.unread}
  runbooks: ${runbooks[*].id}
