"""A server's address and key. Neither is ever stored, and nothing else is contacted."""

import os
import re
from dataclasses import dataclass, field

import httpx

from ..errors import SeamproofError, scrub
from .families import Mode

KEY_VARIABLE, SECOND_KEY_VARIABLE = "SEAMPROOF_API_KEY", "SEAMPROOF_AGAINST_API_KEY"

_ENDPOINTS: dict[Mode, str] = {"chat": "/chat/completions", "speech": "/audio/speech", "raw": "/audio/speech"}


@dataclass(frozen=True, kw_only=True)
class Server:
    """`api` ends where the endpoints begin, usually at /v1. `mode` is set if the URL named an endpoint."""

    api: str
    mode: Mode | None
    key_variable: str
    key: str = field(repr=False)

    def endpoint(self, mode: Mode) -> str:
        return self.api + _ENDPOINTS[mode]

    def client(self) -> httpx.AsyncClient:
        """No proxy, no .netrc and no redirects. The callers set the time limits."""
        headers = {"Accept-Encoding": "identity"} | ({"Authorization": f"Bearer {self.key}"} if self.key else {})
        return httpx.AsyncClient(
            headers=headers,
            trust_env=False,
            follow_redirects=False,
            # Made apart from the client, so that SSL_CERT_FILE still counts.
            verify=httpx.create_ssl_context(),
            timeout=None,
            # A connection that the server closes while it is idle would look like a request that it dropped.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
        )

    def without_secrets(self, text: str) -> str:
        """Servers quote keys and their own addresses."""
        text = text.replace(self.key, "(key removed)") if self.key else text
        url = httpx.URL(self.api)
        # A host with a one-word name, such as "speech", is only an address when its port follows.
        port = r"(:\d+)?" if re.search("[.:]", url.host) else r":\d+"
        return re.sub(rf"(?<![\w/])\[?{re.escape(url.host)}\]?{port}", "(address removed)", text, flags=re.IGNORECASE)

    def storable(self, text: str) -> str:
        return scrub(self.without_secrets(text))


def server_at(text: str, key_variable: str = KEY_VARIABLE) -> Server:
    """The messages do not quote the URL, since it may hold a secret."""
    try:
        url = httpx.URL(text.strip())
        usable = url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 65536
    except (httpx.InvalidURL, ValueError):
        usable = False
    if not usable:
        raise SeamproofError("the server's URL is not valid; write it as http://HOST:PORT")
    if url.userinfo or url.query or url.fragment:
        raise SeamproofError(f"the URL may hold only a host, a port and a path; put a key in {key_variable}")
    key = os.environ.get(key_variable, "").strip()
    if not re.fullmatch("[!-~]*", key):
        raise SeamproofError(f"{key_variable} holds a space or a character outside ASCII; set it to the key alone")
    api = str(url).rstrip("/?#")
    mode = next((mode for mode, path in _ENDPOINTS.items() if api.endswith(path)), None)
    api = api.removesuffix(_ENDPOINTS[mode]) if mode else api.removesuffix("/v1") + "/v1"
    return Server(api=api, mode=mode, key_variable=key_variable, key=key)
