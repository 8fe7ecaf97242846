goal: Remind the customers who owe the most
steps:
  - id: pages
    tool: list_invoices
    args: {cursor: "${previous.next ?? null}"}
    repeat_while: ${previous.next != null}
  - id: overdue
    value: "${[i for page in pages for i in page.invoices if i.cents > 50000 and days_between(i.due, '2026-06-30') > 30]}"
  - id: owed
    value: "${[{'customer': g.key, 'cents': sum(i.cents for i in g.items)} for g in group_by(overdue, key=lambda i: i.customer)]}"
  - id: remind
    for_each: "${sorted(owed, key=lambda one: one.cents, reverse=True)}"
    tool: send_reminder
    args: {customer: "${item.customer}", cents: "${item.cents}"}
result: {overdue: "${len(overdue)}", reminded: "${remind}"}
