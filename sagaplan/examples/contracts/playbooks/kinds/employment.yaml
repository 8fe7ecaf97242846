goal: Check an employment contract's term, social insurance and non-compete
inputs:
  contract: {type: object}
steps:
  - id: terms
    playbook: judge-clauses
    inputs:
      contract: ${inputs.contract}
      checks: [term, social_insurance, non_compete, termination, changes, disputes]
result:
  review: ${terms}
