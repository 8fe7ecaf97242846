goal: Scrap equipment, by its codes or by hall
matches:
  - scrap {codes}
  - scrap machine {codes}
  - scrap all machines in hall {hall}
  - 报废{codes}
  - 报废设备{codes}
  - 把{codes}报废
  - 报废{hall}车间的所有设备
inputs:
  codes:
    type: string
    pattern: '^[A-Za-z]+-\d+(\s*(,|, and|and|，|、|和)\s*[A-Za-z]+-\d+)*$'
    default: null
  hall: {type: string, pattern: '^\w{1,10}$', default: null}
steps:
  - id: found
    tool: find_equipment
    args: {codes: "${inputs.codes}", hall: "${inputs.hall}", kind: machine}
  - id: change
    tool: change_equipment
    args: {codes: "${found[*].code}", status: scrapped}
result: ${change}
