goal: Patch the hosts, five at a time
inputs:
  hosts: {type: array, items: {type: string}}
steps:
  - id: rollout
    for_each: ${chunks(inputs.hosts, 5)}
    as: batch
    max_parallel: 1
    keep: true
    lock: "${['host:' + name for name in batch]}"
    steps:
      - id: host
        for_each: ${batch}
        steps:
          - {id: patch, tool: patch_host, args: {name: "${item}"}}
          - {id: probe, tool: probe_host, args: {name: "${item}"}, after: [patch]}
