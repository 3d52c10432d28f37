"""Calls that are known by their URL and body: through httpx and httpx2, DSPy's transport, and LiteLLM's.

Most programs that import httpx never call Claude. So the wrappers here import little, and `calls`, which
loads the tracing, is imported at the first request that may be one.
"""
