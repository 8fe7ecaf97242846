"""Retrieval: reading files into passages, indexing them and searching them.

Markdown is split by heading, a PDF by page, and other text by paragraph. A JSON Lines record is one hit,
however many of its fields match. A file is named by its path from the project's folder, or by its full path
if it lies outside. Each file is replaced in one transaction, so a search never sees a mixture of versions.

Keyword search ranks a shortlist of 200 passages, so in a large index the order is approximate, and more so
below the first hit. A hit's relevance judges its subject, and not whether it contains the answer.
"""
