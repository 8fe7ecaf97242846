description: Offboard an employee who has left.
inputs:
  employee: {type: string, description: "The employee's id."}
steps:
  - {id: disable, tool: disable_account, args: {employee: "${inputs.employee}"}}
  - {id: collect, tool: request_laptop_return, args: {employee: "${inputs.employee}"}, after: [disable]}
