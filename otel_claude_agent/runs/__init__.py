"""Saved runs: reading them, and their steps, totals, report and comparison."""
