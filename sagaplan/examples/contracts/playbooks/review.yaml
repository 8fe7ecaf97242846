goal: Review a contract, and file an opinion once counsel approves it
matches:
  - review {file}
  - review the contract {file}
  - 审查{file}
inputs:
  file: {type: string, pattern: '\.[A-Za-z]{2,8}$'}
  kind: {type: string, enum: [commercial, employment, general], default: null}
  encoding: {type: string, default: null}
steps:
  - id: contract
    tool: read_contract
    args: {file: "${inputs.file}", kind: "${inputs.kind}", encoding: "${inputs.encoding}"}
  - id: commercial
    when: ${contract.kind == "commercial"}
    playbook: kinds/commercial
    inputs: {contract: "${contract}"}
  - id: employment
    when: ${contract.kind == "employment"}
    playbook: kinds/employment
    inputs: {contract: "${contract}"}
  - id: general
    when: ${contract.kind == "general"}
    playbook: kinds/general
    inputs: {contract: "${contract}"}
  - id: review
    value: ${commercial.review ?? employment.review ?? general.review}
  - id: past
    for_each: "${unique([f for one in review.judged for f in one.findings], key=lambda f: f.check)}"
    on_item_failure: skip
    tool: search_past_contracts
    args: {check: "${item.check}", quote: "${item.quote}"}
  - id: opinion
    tool: write_opinion
    args:
      contract: ${contract}
      review: ${review}
      precedents: ${past}
      credit: ${commercial.credit ?? null}
  - id: filed
    tool: file_opinion
    args: {opinion: "${opinion}"}
  - id: tell
    tool: tell_requester
    args: {filed: "${filed}"}
result:
  summary: ${opinion.summary}
  filed: ${filed}
