"""Changing, redirecting and refusing a program's requests. Nothing here acts unless it was asked for.

`policies` is the interface, `requests` is what a policy is shown, and `review` runs the policies over a call.
"""
