"""The life of a model call, a tool call or an agent's run, from its start to those who hear of it.

An integration asks `origin` where it is, and starts one of the `operations` there. That fills a record and
tells its `audience`, which the `Tracing` in effect (`owner`) provides. When a model call ends, the
`call_assessor` sees to its cost and its cache verdict. `awaited_tools` ties a tool loop together.
"""
