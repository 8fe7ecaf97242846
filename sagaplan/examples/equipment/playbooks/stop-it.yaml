goal: Stop the one machine that the run before was about
matches: [now stop it, stop it, 现在停用它, 停用它, 把它停用, 把它停掉]
steps:
  - id: it
    tool: recall_equipment
  - id: change
    tool: change_equipment
    args: {codes: ["${it}"], status: stopped}
result: ${change}
