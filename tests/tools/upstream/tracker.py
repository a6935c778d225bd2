"""A small MCP server of the SDK's, whose tickets are in a dict that a test can edit.

As in many servers, an optional argument that is null or empty counts as not given.
"""

import json
import socket
import threading
from contextlib import contextmanager
from itertools import count

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from tests.harness.outbox import eventually


def serving(tickets):
    """Gives its address on loopback."""
    return running(lambda url: _tracker(tickets))


@contextmanager
def running(server_at):
    """Runs the MCP server that `server_at` builds for an address, and gives that address."""
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    app = server_at(url).streamable_http_app()
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.05))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        eventually(lambda: server.started)
        yield url
    finally:
        server.should_exit = True
        thread.join()


def _tracker(tickets):
    server, numbers = MCPServer("tracker", log_level="CRITICAL"), count(len(tickets) + 1)

    def find(number):
        if number not in tickets:
            raise ToolError("No such ticket")
        return tickets[number]

    @server.tool(structured_output=False)
    def get_ticket(id: int) -> str:
        return json.dumps(find(id))

    @server.tool(structured_output=False)
    def list_comments(ticket: int, cursor: int = 0) -> str:
        comments = find(ticket).get("comments", [])
        onward = {"nextCursor": cursor + 1} if cursor + 1 < len(comments) else {}
        return json.dumps({"comments": comments[cursor : cursor + 1], **onward})

    @server.tool(structured_output=False)
    def create_ticket(title: str, assignee: str | None = None) -> str:
        number = next(numbers)
        tickets[number] = {"id": number, "title": title, "assignee": assignee, "tags": []}
        return json.dumps(tickets[number])

    @server.tool(structured_output=False)
    def update_ticket(
        id: int, title: str | None = None, assignee: str | None = None, tags: list | None = None
    ) -> str:
        given = {"title": title, "assignee": assignee, "tags": tags}
        ticket = find(id)
        ticket.update({name: value for name, value in given.items() if value})
        ticket["version"] = ticket.get("version", 0) + 1
        return "Updated."

    @server.tool(structured_output=False)
    def delete_ticket(id: int) -> str:
        tickets.pop(id, None)
        return "Deleted."

    return server
