"""A service that keeps one note for each account, as an HTTP API and as an MCP server."""

import json
from collections import defaultdict
from contextlib import contextmanager

from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

from tests.tools.oauth.authority import CLIENT_SECRET, answering
from tests.tools.upstream.tracker import running

CLIENT = f'client_id = "app"\nclient_secret = "{CLIENT_SECRET}"\n'
_TOOLS = """
[{section}.tools.get]
description = "Read the note."
class = "read"
input = {{}}
call = {{ {get} }}

[{section}.tools.me]
description = "Say who is calling, and with what token."
class = "read"
input = {{}}
call = {{ {me} }}

[{section}.tools.put]
description = "Replace the note."
class = "reversible"
input = {{ text = "string" }}
before = {{ {get} }}
call = {{ {put} = {{ text = "{{{{ args.text }}}}" }} }}
verify = {{ {get}, expect = "response.body.text == args.text" }}
undo = {{ tool = "put", arguments = {{ text = "{{{{ before.body.text }}}}" }} }}

[{section}.tools.send]
description = "Replace the note without a look at it."
input = {{ text = "string" }}
call = {{ {put} = {{ text = "{{{{ args.text }}}}" }} }}
"""


class _Notes:
    def __init__(self, authority):
        self.authority = authority
        self.url = ""
        self.notes = defaultdict(lambda: "old")
        self.writes = 0
        self.refusals = 0
        self.refuses_everything = False
        self.after_read = lambda: None

    def grant_of(self, token):
        grant = None if self.refuses_everything else self.authority.grant_of(token)
        self.refusals += grant is None
        return grant

    def get(self, user):
        self.after_read()
        return {"text": self.notes[user]}

    def put(self, user, text):
        self.writes += 1
        self.notes[user] = text
        return {"text": text}


class Api(_Notes):
    account = 'account = { path = "/me", id = "response.body.user" }\n'
    redirect_to = None

    def configuration(self, oauth="", settings=""):
        base = self.authority.url
        requests = {
            "get": 'path = "/note"',
            "me": 'path = "/me"',
            "put": 'method = "PUT", path = "/note", json',
        }
        return (
            f'[apis.notes]\nbase_url = "{self.url}"\n{settings}\n[apis.notes.oauth]\n{CLIENT}'
            f'authorize_url = "{base}/authorize"\ntoken_url = "{base}/token"\n'
            f'revoke_url = "{base}/revoke"\n{oauth}'
        ) + _TOOLS.format(section="apis.notes", **requests)

    def serving(self):
        return answering(self._answer)

    def _answer(self, http):
        token = http.headers.get("Authorization", "").removeprefix("Bearer ")
        if (grant := self.grant_of(token)) is None:
            return 401, {"error": f"{token} is not valid"}, []
        if self.redirect_to:
            return 307, {}, [("Location", self.redirect_to)]
        if http.path == "/me":
            return 200, {"user": grant.user, "seen": token}, []
        if http.command == "PUT":
            return 200, self.put(grant.user, json.loads(http.body)["text"]), []
        return 200, self.get(grant.user), []


class Upstream(_Notes):
    account = 'account = { tool = "me", id = "response.body.user" }\n'

    def configuration(self, oauth="", settings=""):
        table = f"[upstreams.notes.oauth]\n{oauth}" if oauth else "oauth = true\n"
        requests = {"get": 'tool = "get"', "me": 'tool = "me"', "put": 'tool = "put", arguments'}
        entry = f'[upstreams.notes]\nurl = "{self.url}"\n{settings}\n{table}'
        return entry + _TOOLS.format(section="upstreams.notes", **requests)

    @contextmanager
    def serving(self):
        with running(self._server) as url:
            yield url

    async def verify_token(self, token):
        if grant := self.grant_of(token):
            client, resource = grant.asked["client_id"], grant.asked["resource"]
            scopes = grant.asked["scope"].split()
            return AccessToken(
                token=token, client_id=client, scopes=scopes, resource=resource, subject=grant.user
            )
        return None

    def _server(self, url):
        auth = AuthSettings(
            issuer_url=self.authority.url,
            resource_server_url=url,
            required_scopes=["notes"],
            validate_token_resource=True,
        )
        server = MCPServer("notes", log_level="CRITICAL", auth=auth, token_verifier=self)

        @server.tool(structured_output=False)
        def get() -> str:
            return json.dumps(self.get(get_access_token().subject))

        @server.tool(structured_output=False)
        def put(text: str) -> str:
            return json.dumps(self.put(get_access_token().subject, text))

        @server.tool(structured_output=False)
        def me() -> str:
            caller = get_access_token()
            return json.dumps({"user": caller.subject, "seen": caller.token})

        return server
