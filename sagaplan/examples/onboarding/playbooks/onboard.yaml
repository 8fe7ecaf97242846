goal: Onboard everyone in a CSV file who has no account yet
matches:
  - onboard the people in {file}
inputs:
  file: {type: string, pattern: '\.([Cc][Ss][Vv]|tsv|txt)$'}
steps:
  - id: hires
    tool: read_hires
    args: {file: "${inputs.file}"}
  - id: accounts
    tool: it.listAccounts
  - id: people
    for_each: ${[hire for hire in hires if hire.email not in accounts[*].email]}
    # Each person is a saga. One who fails is undone and left out, and one who is finished stays.
    on_item_failure: skip
    keep: true
    playbook: onboard-person
    inputs:
      name: ${item.name}
      email: ${item.email}
      manager: ${item.manager}
      groups: ${item.groups}
      licence: ${item.licence}
result:
  onboarded: ${people}
  left_out: "${{one.item.email: one.error.message for one in failures(people)}}"
  had_an_account: ${[hire.email for hire in hires if hire.email in accounts[*].email]}
