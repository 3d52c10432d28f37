"""An MCP server for the tests, on mcp 1 or 2. With a transport and a port, it serves HTTP on loopback."""

import json
import os
import sys

try:
    from mcp.server.mcpserver import Context, MCPServer
except ImportError:
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as MCPServer

server = MCPServer("weather")


@server.tool()
def forecast(city: str) -> str:
    """The weather in a city."""
    return f"{os.environ.get('SKY', 'sun')} in {city}"


@server.tool()
def trace_context(context: Context) -> str:
    return json.dumps(dict(context.request_context.meta or {}))


@server.tool()
def fail() -> str:
    raise ValueError("no data")


@server.tool()
def crash() -> str:
    print("out of memory", file=sys.stderr, flush=True)
    os._exit(3)


if len(sys.argv) == 1:
    server.run()
else:
    import uvicorn

    app = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
    uvicorn.run(app, fd=int(sys.argv[2]), log_level="error")
