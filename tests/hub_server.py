"""A model hub on loopback that serves one folder, counts what it sends, and can misbehave."""

import hashlib
import re
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee" + "0" * 34


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server
        if not (wanted := re.fullmatch(r"/[^/]+/[^/]+/resolve/([^/]+)/(.+)", self.path)):
            return self.send_error(404)
        revision, name = wanted.groups()
        hub.revisions.add(revision)
        if hub.token and self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self.send_error(401)
        if not (hub.folder / name).is_file():
            return self.send_error(404)
        if self.command == "GET" and name.endswith(".safetensors") and hub.retry_after:
            self.send_response(429)
            self.send_header("Retry-After", str(hub.retry_after))
            hub.retry_after = None
            return self.end_headers()
        data = (hub.folder / name).read_bytes()
        asked = None if hub.ignores_ranges else re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop = (int(asked[1]), min(len(data), int(asked[2] or len(data)) + 1)) if asked else (0, len(data))
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(data)}")
        self.send_header("Content-Length", str(stop - start))
        self.send_header("X-Repo-Commit", COMMIT if revision == "main" else revision)
        self.send_header("ETag", f'"{hashlib.sha256(data).hexdigest()}"')
        self.end_headers()
        if self.command == "GET":
            body = data[start:stop][: hub.cut_after][: max(0, hub.dies_after - hub.sent)]
            hub.sent += len(body)
            with suppress(ConnectionError):
                for offset in range(0, len(body), 100_000):
                    time.sleep(hub.pause_seconds if offset else 0)
                    self.wfile.write(body[offset : offset + 100_000])
        return None


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub:
        vars(hub).update(
            folder=folder, sent=0, revisions=set(), token=None, ignores_ranges=False, cut_after=None, dies_after=1 << 60
        )
        hub.retry_after, hub.pause_seconds = None, 0
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()
