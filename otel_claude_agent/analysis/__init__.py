"""The answers to questions about a run, as typed results. report.py and comparison.py gather them.

- What filled the bill, and what would cut it: bill.py, parts.py, fixes.py and cache_use.py.
- Why is it slow: latency.py. Why is it failing: failures.py. How near is the limit: rate_limits.py.
- What did each customer cost: groups.py. Why did the bill rise: drivers.py.
"""
