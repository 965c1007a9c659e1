"""Why a request did not complete, and whether that is a finding."""

import json
from contextlib import suppress

from ...oracles.mismatch import Kind


class Problem(Exception):
    """With a `kind`, the server took the request and got it wrong. Without one, it could not be checked."""

    def __init__(self, message: str, kind: Kind | None = None) -> None:
        super().__init__(message)
        self.kind = kind


def malformed(what: str) -> Problem:
    return Problem(f"the stream is malformed: {what}", "wrong-value")


def server_message(body: object) -> str:
    """The words of an error, however deep the server has put them."""
    if isinstance(body, bytes):
        body = body.decode(errors="replace")
        with suppress(ValueError, RecursionError):
            body = json.loads(body)
    while isinstance(body, dict) and (key := next((k for k in ("error", "message", "detail") if body.get(k)), None)):
        body = body[key]
    return str(body).strip() or "no message"


def reported(error: object) -> Problem:
    return Problem(f"the server reported an error under status 200: {server_message(error)}", "raised")


def refusal(status: int, body: bytes, key_variable: str) -> Problem:
    """The remedy comes before the server's words, which may be cut for length."""
    if status == 500:
        return Problem(f"the server failed with status 500: {server_message(body)}", "raised")
    if 300 <= status < 400:
        return Problem(f"status {status}: redirects are not followed; pass the URL that the server points to")
    if status in (401, 403):
        remedy = f"set {key_variable} to a key that the server accepts"
    elif status == 429:
        remedy = "too many requests; lower --concurrency, or try again later"
    elif status in (404, 405):
        remedy = "check the URL, --mode and --model"
    elif 400 <= status < 500:
        remedy = "the request was refused; check --mode, --model, --voice and --extra"
    else:
        remedy = "the server is not ready; try again when it is"
    return Problem(f"status {status}: {remedy}. The server said: {server_message(body)}")
