"""Tapes: record a run's calls once, and answer a later run from them."""
