matches:
  - which pods had the highest {metric} after {start}
inputs:
  metric: {type: string}
  start: {type: string, pattern: '^\d{4}-\d\d-\d\d[ T]\S+$'}
steps:
  - id: peaks
    tool: rank_pods
    args: {metric: "${inputs.metric}", start: "${inputs.start}"}
result: ${peaks}
