"""Drawing for the terminal and the page.

- The live trace: live_trace.py, with its lines in text.py and lanes.py, and its last lines in best_fix.py.
- `show`: tree.py and folding.py, one_step.py, and replay.py for a saved run as events.
- `report` and `compare`: tables.py, on_call.py and changes.py have the words and rows. terminal.py and page/
  draw them, and json_text.py and csv_text.py write the figures for programs.
- `oca.load`: notebook.py, which shares call_rows.py with the CSV.
"""
