goal: Show equipment, and the procedures that use it
matches:
  - show {codes}
  - which procedures use {codes}
  - show all machines in hall {hall}
  - 查询{codes}
  - 查询设备{codes}
  - 哪些工序使用{codes}
  - 查询{hall}车间的所有设备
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
result: ${found}
