"""The client for OpenAI-compatible model servers, and the differences between those servers."""
