description: Give one new person an account, groups, a licence and a laptop, once their manager approves.
inputs:
  name: {type: string}
  email: {type: string}
  manager: {type: string, description: The manager's email address.}
  groups: {type: array, items: {type: string}, default: []}
  licence: {type: [string, "null"], default: null}
steps:
  - id: account
    tool: it.createAccount
    args:
      body: {name: "${inputs.name}", email: "${inputs.email}", manager: "${inputs.manager}"}
  - id: access
    steps:
      - id: groups
        for_each: ${inputs.groups}
        tool: it.joinGroup
        args: {account: "${account.id}", group: "${item}"}
      - id: licence
        when: ${inputs.licence} != null
        tool: it.assignLicence
        args: {account: "${account.id}", product: "${inputs.licence}"}
  - id: laptop
    after: [access]
    tool: it.orderLaptop
    args:
      account: ${account.id}
      body: {notify: "${callback_url('shipped')}"}
  - id: shipped
    after: [laptop]
    receive: The vendor says that the laptop has shipped
    returns: {type: object, properties: {parcel: {type: string}}, required: [parcel]}
    timeout: 14d
  # This write cannot be undone, so it comes last.
  - id: welcome
    tool: it.sendWelcome
    args:
      account: ${account.id}
      body: {password: "${account.password}", parcel: "${shipped.parcel}"}
result: {email: "${inputs.email}", parcel: "${shipped.parcel}"}
