matches:
  - remember to {text}
inputs:
  text: {type: string}
steps:
  - id: add
    tool: add_note
    args: {text: "${inputs.text}"}
  - id: notes
    tool: list_notes
    after: [add]
result: ${notes}
