"""Retrieval: reading files into passages, indexing them and searching them."""
