goal: Onboard the new hires
steps:
  - {id: hires, tool: list_hires}
  - id: people
    for_each: ${hires}
    as: hire
    on_item_failure: skip
    max_failures: 4
    max_parallel: 10
    steps:
      - {id: account, tool: create_account, args: {name: "${hire.name}"}}
      - {id: licence, tool: assign_licence, args: {account: "${account}", team: "${hire.team}"}}
      - id: laptop
        tool: order_laptop
        after: [licence]
        args: {account: "${account}", notify: "${callback_url('shipped')}"}
      - id: shipped
        receive: The vendor says that the laptop has shipped
        after: [laptop]
        returns: {type: object, properties: {parcel: {type: string}}, required: [parcel]}
    result: ${shipped.parcel}
result:
  parcels: ${people}
  left_out: "${[[one.item.name, one.error.code] for one in failures(people)]}"
