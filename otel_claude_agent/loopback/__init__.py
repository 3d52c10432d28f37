"""The HTTP server and the encoders that the scripted API and a replay both use.

`server` takes requests (`messages`), and `formats` writes the response for each route, with `streams`,
`converse` and `chat_completions`. `blocked_sockets` lets a test reach the server where sockets are blocked.
"""
