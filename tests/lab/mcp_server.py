"""An MCP server on stdin and stdout, with one tool."""

import json
import sys

for line in sys.stdin:
    request = json.loads(line)
    results = {
        "initialize": {
            "protocolVersion": request.get("params", {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "notes", "version": "1"},
        },
        "tools/list": {
            "tools": [
                {"name": "look", "description": "Looks", "inputSchema": {"type": "object", "properties": {}}}
            ]
        },
        "tools/call": {"content": [{"type": "text", "text": "Nothing there."}]},
    }
    if "id" in request:
        answer = {"jsonrpc": "2.0", "id": request["id"]}
        if request["method"] in results:
            answer["result"] = results[request["method"]]
        else:
            answer["error"] = {"code": -32601, "message": "No such method"}
        print(json.dumps(answer), flush=True)
