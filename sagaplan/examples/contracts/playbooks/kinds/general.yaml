goal: Make the checks that suit any contract
inputs:
  contract: {type: object}
steps:
  - id: terms
    playbook: judge-clauses
    inputs:
      contract: ${inputs.contract}
      checks: [liability, termination, changes, disputes]
result:
  review: ${terms}
