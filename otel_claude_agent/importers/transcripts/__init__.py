"""Claude Code's transcripts, and the `stream-json` logs of `claude -p`, as steps.

`rows` decodes the lines of a file, and `file` makes calls of them. `sessions` joins the calls of all files.
"""
