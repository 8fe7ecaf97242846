goal: Stop equipment, by its codes or by hall
matches:
  - stop {codes}
  - stop machine {codes}
  - stop all machines in hall {hall}
  - 停用{codes}
  - 停用设备{codes}
  - 把{codes}停用
  - 停用{hall}车间的所有设备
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
    args: {codes: "${found[*].code}", status: stopped}
result: ${change}
