goal: Compare several subjects on one topic, in a report that cites the library
matches:
  - compare {subjects} on {topic}
inputs:
  subjects: {type: string}
  topic: {type: string}
steps:
  - id: subjects
    tool: split_names
    args: {text: "${inputs.subjects}"}
  - id: search
    tool: search_knowledge
    for_each: ${subjects}
    args: {query: "${item} ${inputs.topic}", limit: 20}
  - id: evidence
    tool: sort_evidence
    args: {subjects: "${subjects}", hits: "${search}"}
  - id: compare
    task: |
      Compare these subjects on ${inputs.topic}, from their passages alone. Say where the passages
      are silent. As citations, give the ids of the passages that you rely on.
      ${evidence}
    returns:
      type: object
      properties:
        text: {type: string}
        citations: {type: array, items: {type: string}, minItems: 1}
      required: [text, citations]
    fallback: {value: null}
  - id: report
    tool: write_report
    args: {topic: "${inputs.topic}", evidence: "${evidence}", comparison: "${compare}"}
result: ${report}
