"""Made-up transcripts of Claude Code, with chosen times and counts."""

import json
from datetime import UTC, datetime
from itertools import count

MODEL = "claude-sonnet-4-6"
FRESH, READ, WRITE, WRITE_1H, OUTPUT = 3e-6, 0.3e-6, 3.75e-6, 6e-6, 15e-6
_numbers = count()


class Transcript:
    """The rows of one agent. Each row is the parent of the next, and comes a second after it."""

    def __init__(self, session="first", second=0, **fields):
        self.rows, self.second = [], second
        self._fields = {"sessionId": session, "isSidechain": "agentId" in fields, **fields}

    def row(self, kind, **fields):
        self.second += 1
        row = {
            "parentUuid": self.rows[-1]["uuid"] if self.rows else None,
            "type": kind,
            "uuid": f"row-{next(_numbers)}",
            "timestamp": datetime.fromtimestamp(1_800_000_000 + self.second, UTC).isoformat(),
            **self._fields,
            **fields,
        }
        self.rows.append(row)
        return row

    def ask(self, content="Hello", **fields):
        return self.row("user", message={"role": "user", "content": content}, **fields)

    def answer(self, read=0, written=0, *, fresh=0, output=0, hour=False, tool=None, arguments=None):
        number = next(_numbers)
        usage = {
            "input_tokens": fresh,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "cache_creation": {"ephemeral_1h_input_tokens": written if hour else 0},
            "output_tokens": output,
        }
        call = {
            "type": "tool_use",
            "id": f"toolu_{number}",
            "name": tool,
            "input": arguments or {"n": number},
        }
        message = {
            "id": f"msg_{number}",
            "model": MODEL,
            "content": [call if tool else {"type": "text", "text": "Fine"}],
            "stop_reason": "tool_use" if tool else "end_turn",
            "usage": usage,
        }
        return self.row("assistant", message=message, requestId=f"req_{number}")

    def result(self, content, **fields):
        """Of the latest tool call."""
        call = next(row for row in reversed(self.rows) if row["type"] == "assistant")["message"]["content"][0]
        return self.ask([{"type": "tool_result", "tool_use_id": call["id"], "content": content}], **fields)

    def write(self, path):
        return write_rows(path, self.rows)


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
