goal: Start equipment, by its codes or by hall
matches:
  - start {codes}
  - start machine {codes}
  - start all machines in hall {hall}
  - 启用{codes}
  - 启用设备{codes}
  - 把{codes}启用
  - 启用{hall}车间的所有设备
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
    args: {codes: "${found[*].code}", status: active}
result: ${change}
