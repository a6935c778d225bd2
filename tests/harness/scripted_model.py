"""A stand-in for a model's API, which asks for the tool calls that a script lists.

It speaks enough of Anthropic's Messages, OpenAI's Responses and Gemini for their clients to work.
A script maps a phrase of a prompt to its turns, and each turn is a list of `[tool, arguments]`.
"""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_FINISHED = "Finished."
_RESULTS = ("tool_result", "functionResponse")


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _as_messages(turn):
    def event(kind, **fields):
        return {"type": kind, **fields}

    used = {"input_tokens": 1, "output_tokens": 1}
    head = event("message", id=_new_id("msg"), role="assistant", model="m", content=[], usage=used)
    blocks = [
        (
            event("tool_use", id=_new_id("toolu"), name=tool, input={}),
            event("input_json_delta", partial_json=json.dumps(given)),
        )
        for tool, given in turn
    ] or [(event("text", text=""), event("text_delta", text=_FINISHED))]
    events = [event("message_start", message=head)]
    for index, (start, rest) in enumerate(blocks):
        events.append(event("content_block_start", index=index, content_block=start))
        events.append(event("content_block_delta", index=index, delta=rest))
        events.append(event("content_block_stop", index=index))
    why = {"stop_reason": "tool_use" if turn else "end_turn"}
    return [*events, event("message_delta", delta=why, usage=used), event("message_stop")]


def _as_responses(turn):
    def item(tool, given):
        space, _, name = tool.rpartition(".")
        named = {
            "call_id": _new_id("call"),
            "name": name,
            **({"namespace": space} if space else {}),
        }
        if isinstance(given, str):
            return {"type": "custom_tool_call", "input": given, **named}
        return {"type": "function_call", "arguments": json.dumps(given), **named}

    words = [{"type": "output_text", "text": _FINISHED}]
    closing = {"type": "message", "id": _new_id("msg"), "role": "assistant", "content": words}
    response = {"id": _new_id("resp")}
    items = [item(*call) for call in turn] or [closing]
    return [
        {"type": "response.created", "response": response},
        *({"type": "response.output_item.done", "item": each} for each in items),
        {"type": "response.completed", "response": response},
    ]


def _as_candidates(turn):
    calls = [{"functionCall": {"name": tool, "args": given}} for tool, given in turn]
    content = {"role": "model", "parts": calls or [{"text": _FINISHED}]}
    return [{"candidates": [{"finishReason": "STOP", "content": content}]}]


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self, script):
        super().__init__(("127.0.0.1", 0), _Requests)
        self.script, self.requests = script, []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def next_turn(self, request):
        """Clients also ask for titles and the like. Those requests offer no tools."""
        self.requests.append(request)
        history = next(filter(None, map(request.get, ("messages", "input", "contents"))), [])
        by_the_user = (json.dumps(each) for each in history if each.get("role") == "user")
        typed = " ".join(text for text in by_the_user if not any(r in text for r in _RESULTS))
        # A subagent may be shown its parent's prompt, so the phrase that is listed last wins.
        turns = next(
            (self.script[phrase] for phrase in reversed(self.script) if phrase in typed), []
        )
        return turns.pop(0) if turns and request.get("tools") else []


class _Requests(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "count" in self.path.lower():
            return self._send(json.dumps({"totalTokens": 1, "input_tokens": 1}))
        turn = self.server.next_turn(request)
        if ":generateContent" in self.path:
            return self._send(json.dumps(*_as_candidates(turn)))
        forms = {"/messages": _as_messages, "/responses": _as_responses, "": _as_candidates}
        events = next(form for part, form in forms.items() if part in self.path)(turn)
        names = (f"event: {each['type']}\n" if "type" in each else "" for each in events)
        pairs = zip(names, map(json.dumps, events), strict=True)
        text = "".join(f"{name}data: {data}\n\n" for name, data in pairs)
        return self._send(text, "text/event-stream")

    def do_GET(self):
        self._send("{}")

    def _send(self, text, kind="application/json"):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *details):
        pass
