goal: Check the parties of a purchase or service contract, their credit, and its payment and liability terms
inputs:
  contract: {type: object}
steps:
  - id: parties
    tool: find_parties
    args: {contract: "${inputs.contract}"}
  - id: credit
    for_each: ${parties}
    tool: look_up_credit
    args: {party: "${item}"}
    on_item_failure: skip
  - id: terms
    playbook: judge-clauses
    inputs:
      contract: ${inputs.contract}
      checks: [payment, liability, termination, changes, disputes]
result:
  review: ${terms}
  credit: >-
    ${credit + [{"role": f.item.role, "name": f.item.name, "error": f.error.message} for f in failures(credit)]}
