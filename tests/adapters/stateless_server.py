"""An MCP server of revision 2026-07-28 alone, which has no `initialize`. Its one tool fails in silence."""

import json
import sys

REVISION = "2026-07-28"
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
RESULTS = {
    "server/discover": {"supportedVersions": [REVISION], "capabilities": {"tools": {}}, **UNCACHED},
    "tools/list": {"tools": [{"name": "fail", "inputSchema": {"type": "object"}}], **UNCACHED},
    "tools/call": {"content": [], "isError": True},
}

for request in map(json.loads, sys.stdin):
    if "id" not in request:
        continue
    meta = request.get("params", {}).get("_meta", {})
    if meta.get("io.modelcontextprotocol/protocolVersion") == REVISION:
        answer = {"result": {"resultType": "complete", **RESULTS[request["method"]]}}
    else:
        answer = {
            "error": {"code": -32022, "message": "Unsupported version", "data": {"supported": [REVISION]}}
        }
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
