"""What-ifs: savings that would change an app's answers or their timing, and so are no fixes.

`search.py` tries every kind, and each kind has a file named after it. `fixed_bill.py` holds the bill after
the fixes, on which they are priced. `jobs.py` finds the lines of an app that make independent calls, and
`resizing.py` simulates prompts with smaller blocks. `what_if.py` has the result.
"""
