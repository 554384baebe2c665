"""Servers on loopback that misbehave on request."""

import gzip
import hashlib
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        parts = urlsplit(self.path)
        self.name, self.query = unquote(parts.path[1:]), dict(parse_qsl(parts.query))
        self.server.requests.append(self)
        self.server.log.append((self.name, self.headers.get("Range")))
        self.answer()

    def answer(self):
        self.send_file(self.name)

    def send(self, status, body=b"", headers=(), cut=None):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        if self.server.lengths:
            self.send_header("Content-Length", len(body))
        else:
            self.send_header("Connection", "close")
        self.end_headers()
        self.server.sent.append(len(body[:cut]))
        self.wfile.write(body[:cut])
        self.close_connection |= cut is not None

    def send_file(self, name, headers=()):
        """Each request takes the file's next fault: a status, "drop", "stall", or a function to call first."""
        server, headers = self.server, dict(headers)
        fault = server.faults[name].pop(0) if server.faults[name] else None
        if callable(fault):
            fault()
        if isinstance(fault, int) or name not in server.files:
            return self.send(fault or 404)
        body, status = server.files[name], 200
        if server.versions:
            headers["ETag"] = server.etag(body)
        if server.gzips:
            body, headers["Content-Encoding"] = gzip.compress(body, 1, mtime=0), "gzip"
        if server.ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            start, last = int(asked[1]), min(int(asked[2] or len(body)), len(body) - 1)
            if start >= len(body):
                return self.send(416, headers={"Content-Range": f"bytes */{len(body)}"})
            headers["Content-Range"] = f"bytes {start}-{last}/{len(body)}"
            body, status = body[start : last + 1], 206
        self.send(status, body, headers, len(body) * 2 // 3 if fault in ("drop", "stall") else None)
        if fault == "stall":
            server.stopping.wait(10)
        return None


class Server(ThreadingHTTPServer):
    request_queue_size = 256
    ranges = versions = lengths = True
    gzips = False

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.stopping = {}, defaultdict(list), threading.Event()
        self.requests, self.log, self.sent, self._etags = [], [], [], {}

    def etag(self, body):
        if body not in self._etags:
            self._etags[body] = f'"{hashlib.md5(body).hexdigest()}"'
        return self._etags[body]

    def add(self, name, data):
        self.files[name] = data
        return f"{self.url}/{name}"


@contextmanager
def serving(handler=Handler):
    with Server(handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.stopping.set()
            server.shutdown()


class Drive(Handler):
    """Google Drive's download links: `uc?id=...`, and the pages that stand before a large file."""

    def answer(self):
        name = self.query["id"]
        if name == "popular":
            return self.page("Google Drive - Quota exceeded")
        if name == "private":
            return self.page("Google Drive: Sign-in")
        if name == "form" and self.query.get("uuid") != "7":
            fields = {"id": name, "confirm": "t", "uuid": "7"}
            inputs = "".join(f'<input type="hidden" name="{key}" value="{value}">' for key, value in fields.items())
            form = f'<form id="download-form" action="/download" method="get">{inputs}</form>'
            return self.page("Google Drive - Virus scan warning", form)
        if name == "cookie" and (self.query.get("confirm") != "k" or "Cookie" not in self.headers):
            return self.page("Google Drive - Virus scan warning", headers={"Set-Cookie": "download_warning_1=k"})
        disposition = self.query.get("disposition", f'filename="{name}.bin"')
        return self.send_file(name, {"Content-Disposition": f"attachment; {disposition}"})

    def page(self, title, body="", headers=()):
        self.send(200, f"<html><head><title>{title}</title></head><body>{body}</body></html>".encode(), headers)


class AiStore(Handler):
    """An AIStore cluster's `/v1` API: listings come in pages, and the gateway redirects each read to a target."""

    def answer(self):
        kind, _, name = self.name.removeprefix("v1/").partition("/")
        if kind == "objects" and "target" not in self.query:
            return self.send(307, headers={"Location": f"{self.path}&target=1"})
        if kind == "objects":
            return self.send_file(name, {"ais-version": "1"})
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["value"]
        keys = sorted(key.partition("/")[2] for key in self.server.files if key.startswith(f"{name}/{asked['prefix']}"))
        left = [key for key in keys if key > asked["continuation_token"]]
        entries = [{"n": key, "s": len(self.server.files[f"{name}/{key}"]), "v": "1"} for key in left[:2]]
        page = {"UUID": "u", "ContinuationToken": left[1] if left[2:] else "", "Flags": 0, "Entries": entries}
        return self.send(200, msgspec.msgpack.encode(page), {"Content-Type": "application/msgpack"})


class Bucket(Handler):
    """S3's reads, for faults that a real S3 server cannot be made to have."""

    def send(self, status, body=b"", headers=(), cut=None):
        super().send(status, body if status < 400 else b"<Error><Code>Failed</Code></Error>", headers, cut)


def check_conformance(make, sized):
    """The suite that every operator passes, for one that needs a server of its own."""
    import test_conformance as suite

    case = SimpleNamespace(make=make, sized=sized)
    suite.test_same_output_for_any_worker_count(case, "auto")
    suite.test_same_states_and_exact_resume_at_every_position(case)
    suite.test_len(case)
    suite.test_pickling_mid_iteration(case)
