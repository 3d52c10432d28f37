"""A saved run: its trees of steps, its table of model calls, and choosing among them.

A file becomes a `Run` (run.py) in this order:

1. reading.py opens the files, and nodes.py keeps of each span a `Node` (traces.py) and of each model call a
   `CallRow` (calls.py), with its retries (retries.py), its cost (repricing.py) and its tags (grouping.py).
2. building.py sorts the nodes into trees and numbers them. repeats.py leaves one span for each call.
3. conversations.py names the conversations, and selection.py applies a command's filters.

summary.py adds up a run, saved or live, and events.py turns its steps into the events of the JSON trace.
"""
