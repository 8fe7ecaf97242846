"""Whether a model, given only what sagaplan sends it, reaches goals in a fictional company.

The company has 6,540 records. The goals need filters, sums, dates, paging, per-item rollback, a playbook and
a standing policy. A goal is reached if exactly the expected writes stand and the answer has the expected
facts. Do not tune the prompt on these goals.
"""
