"""Authlib's authorization server on loopback, with its records in memory.

It requires PKCE and rotates refresh tokens. One that is used twice ends its whole grant.
"""

import json
import secrets
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import jwt
from authlib.oauth2 import rfc6749, rfc6750, rfc7009, rfc7591, rfc7636
from authlib.oauth2.rfc6749.requests import BasicOAuth2Payload

CLIENT_SECRET = "the-clients-own-secret"
METHODS = ["client_secret_basic", "none"]


@contextmanager
def answering(answer):
    """Serve HTTP, and give the address. `answer` returns a status, a JSON body and headers."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            status, body, headers = answer(self)
            with suppress(OSError):
                self.send_response(status)
                for header in headers:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@dataclass
class Client(rfc6749.ClientMixin):
    id: str
    secret: str | None
    redirect_uri: str

    def get_client_id(self):
        return self.id

    def get_allowed_scope(self, scope):
        return scope or "notes"

    def check_redirect_uri(self, redirect_uri):
        # A loopback redirect may use any port.
        given, known = urlsplit(redirect_uri), urlsplit(self.redirect_uri)
        return (given.hostname, given.path) == (known.hostname, known.path)

    def check_client_secret(self, client_secret):
        return client_secret == self.secret

    def check_endpoint_auth_method(self, method, endpoint):
        return method == ("client_secret_basic" if self.secret else "none")

    def check_response_type(self, response_type):
        return response_type == "code"

    def check_grant_type(self, grant_type):
        return True


@dataclass
class Issued(rfc6749.TokenMixin):
    """A code, or a pair of tokens. `grant` is shared by all that came from one login."""

    grant: SimpleNamespace
    access: str = ""
    refresh: str | None = None
    expired: bool = False
    rotated: bool = False
    code_challenge_method = "S256"

    @property
    def code_challenge(self):
        return self.grant.asked["code_challenge"]

    def get_redirect_uri(self):
        return self.grant.asked["redirect_uri"]

    def get_scope(self):
        return self.grant.asked.get("scope")

    def check_client(self, client):
        return client.id == self.grant.asked["client_id"]


class _Request(rfc6749.OAuth2Request):
    args = form = None


class _CodeGrant(rfc6749.AuthorizationCodeGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = METHODS

    def save_authorization_code(self, code, request):
        grant = SimpleNamespace(user=request.user, asked=request.payload.data, revoked=False)
        self.server.codes[code] = Issued(grant)

    def query_authorization_code(self, code, client):
        return self.server.codes.get(code)

    def delete_authorization_code(self, authorization_code):
        del self.server.codes[self.request.form["code"]]

    def authenticate_user(self, authorization_code):
        return authorization_code.grant.user

    def should_issue_refresh_token(self, client, authorization_code):
        return self.server.gives_refresh_tokens


class _RefreshGrant(rfc6749.RefreshTokenGrant):
    TOKEN_ENDPOINT_AUTH_METHODS = METHODS
    INCLUDE_NEW_REFRESH_TOKEN = True

    def authenticate_refresh_token(self, refresh_token):
        found = self.server.find(refresh_token)
        if found and found.rotated:
            found.grant.revoked = True
        return found if found and not found.grant.revoked else None

    def authenticate_user(self, refresh_token):
        return refresh_token.grant.user

    def revoke_old_credential(self, refresh_token):
        refresh_token.rotated = True


class _Revocation(rfc7009.RevocationEndpoint):
    def query_token(self, token_string, token_type_hint):
        return self.server.find(token_string)

    def revoke_token(self, token, request):
        token.grant.revoked = True


class _Registration(rfc7591.ClientRegistrationEndpoint):
    def authenticate_token(self, request):
        return True

    def get_server_metadata(self):
        return self.server.metadata

    def save_client(self, client_info, client_metadata, request):
        name, secret = client_info["client_id"], client_info.get("client_secret")
        self.server.clients[name] = Client(name, secret, client_metadata["redirect_uris"][0])
        return self.server.clients[name]


class _Pkce(rfc7636.CodeChallenge):
    def is_code_challenge_required(self, request):
        return True


class Authority(rfc6749.AuthorizationServer):
    def __init__(self):
        super().__init__()
        self.url = ""
        self.user = "alice"
        """Who is signed in at the browser. With None, they decline."""
        self.names_the_user = True
        """Access tokens are JWTs with a subject. Otherwise they are opaque."""
        self.gives_refresh_tokens = self.registers = True
        self.is_down = False
        self.refreshes = 0
        self.before_refresh = self.after_refresh = lambda: None
        self.clients = {"app": Client("app", CLIENT_SECRET, "http://127.0.0.1/callback")}
        self.codes, self.tokens = {}, []
        generator = rfc6750.BearerTokenGenerator(self._access_token, _opaque_token, 3600)
        self.register_token_generator("default", generator)
        self.register_grant(_CodeGrant, [_Pkce()])
        self.register_grant(_RefreshGrant)
        self.register_endpoint(_Revocation)
        self.register_endpoint(_Registration)

    @property
    def metadata(self):
        paths = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
        paths |= {"registration": "register"} if self.registers else {}
        return {
            "issuer": self.url,
            **{f"{kind}_endpoint": f"{self.url}/{path}" for kind, path in paths.items()},
            "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", "refresh_token"],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": METHODS,
        }

    @property
    def secrets(self):
        return [CLIENT_SECRET, *(x for each in self.tokens for x in (each.access, each.refresh))]

    def find(self, token):
        return next((each for each in self.tokens if token in (each.access, each.refresh)), None)

    def grant_of(self, access_token):
        """The grant of a token that is valid, or None."""
        found = self.find(access_token)
        is_valid = found and found.access == access_token and not found.expired
        return found.grant if is_valid and not found.grant.revoked else None

    def expire_access_tokens(self):
        for each in self.tokens:
            each.expired = True

    def revoke_everything(self):
        for each in self.tokens:
            each.grant.revoked = True

    def answer(self, http):
        path = urlsplit(http.path).path
        if self.is_down:
            return 503, {}, []
        if path == "/.well-known/oauth-authorization-server":
            return 200, self.metadata, []
        if path == "/authorize":
            grant = self.get_consent_grant(http, end_user=self.user or "someone")
            status, body, headers = self.create_authorization_response(http, self.user, grant)
            return status, body, [(k, f"{v}&iss={self.url}") for k, v in headers if k == "Location"]
        if path == "/token" and "grant_type=refresh_token" in http.body:
            self.refreshes += 1
            if instead := self.before_refresh():
                return instead
            response = self.create_token_response(http)
            self.after_refresh()
            return response
        if path == "/token":
            return self.create_token_response(http)
        name = {"/revoke": "revocation", "/register": "client_registration"}.get(path)
        return self.create_endpoint_response(name, http) if name else (404, {}, [])

    def _access_token(self, client, grant_type, user, scope, expires_in, request):
        claims = {"iss": self.url, "sub": user, "jti": _opaque_token()}
        return jwt.encode(claims, "k" * 32) if self.names_the_user else _opaque_token()

    def query_client(self, client_id):
        return self.clients.get(client_id)

    def save_token(self, token, request):
        grant = (request.authorization_code or request.refresh_token).grant
        self.tokens.append(Issued(grant, token["access_token"], token.get("refresh_token")))

    def send_signal(self, name, *args, **kwargs):
        pass

    def create_oauth2_request(self, http):
        request = _Request(http.command, self.url + http.path, headers=http.headers)
        request.args = dict(parse_qsl(urlsplit(http.path).query))
        request.form = dict(parse_qsl(http.body))
        request.payload = BasicOAuth2Payload({**request.args, **request.form})
        return request

    def create_json_request(self, http):
        request = rfc6749.JsonRequest(http.command, self.url + http.path, http.headers)
        request.payload = SimpleNamespace(data=json.loads(http.body))
        return request

    def handle_response(self, status, body, headers):
        return status, body, headers


def _opaque_token(client=None, grant_type=None, user=None, scope=None, request=None):
    return secrets.token_urlsafe(24)
