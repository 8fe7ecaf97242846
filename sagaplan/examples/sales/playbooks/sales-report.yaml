goal: Report the categories that fell most against the year before
matches:
  - report on sales in {period}
  - report on sales in {region} in {period}
  - compare sales in {period} with the year before
  - compare sales in {region} in {period} with the year before
inputs:
  period: {type: string, pattern: '^[12]\d{3}(-[Qq][1-4]|-0[1-9]|-1[0-2])?$'}
  region: {type: string, pattern: '^\S+( \S+){0,2}$', default: null}
steps:
  - id: compare
    tool: compare_sales
    args: {period: "${inputs.period}", region: "${inputs.region}"}
  - id: chart
    tool: draw_chart
    args: {comparison: "${compare}"}
    fallback: {value: null}
  - id: report
    tool: write_report
    args: {comparison: "${compare}", chart: "${chart}"}
result:
  total: ${compare.total}
  falls: ${compare.falls}
  report: ${report.file}
  notes: ${report.notes}
