"""A model hub on loopback that serves one folder, counts what it sends, and can misbehave."""

import re
import threading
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
        data = (hub.folder / name).read_bytes()
        asked = None if hub.ignores_ranges else re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop = (int(asked[1]), min(len(data), int(asked[2] or len(data)) + 1)) if asked else (0, len(data))
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(data)}")
        self.send_header("Content-Length", str(stop - start))
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        if self.command == "GET":
            body = data[start:stop][: hub.cut_after][: max(0, hub.dies_after - hub.sent)]
            hub.sent += len(body)
            with suppress(ConnectionError):
                self.wfile.write(body)
        return None


@contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub:
        vars(hub).update(
            folder=folder, sent=0, revisions=set(), token=None, ignores_ranges=False, cut_after=None, dies_after=1 << 60
        )
        hub.url = f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()
