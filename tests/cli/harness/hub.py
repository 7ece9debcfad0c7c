"""A Hugging Face Hub on loopback, with a second server as its store of large files.

It answers what huggingface_hub asks: /api/models/REPO/revision/REV lists the files, and /REPO/resolve/REV/FILE gives a
small file itself, or redirects to the store with X-Linked-Etag and X-Linked-Size. /api/models/REPO/tree/REV lists
the files with their sizes, which only huggingface_hub asks for.
"""

import hashlib
import json
import re
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from harness import find_case


def files_of(folder, under=""):
    return {under + str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


# What the `hub` fixture has published.
NAME = "someone/arm"
CASE = find_case("lerobot-pi05/native")
FILES = files_of(CASE.checkpoint)
# Published in place of FILES, it shows by failing that pirun took the wrong ones.
DECOY = {"config.json": b"[]", "model.safetensors": b"decoy"}
# A later commit, which has new files to download.
RETRAINED = FILES | {"train_config.json": b"{}", "model.safetensors": FILES["model.safetensors"] + b" "}


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def refuses(pirun, saying, name=NAME, **options):
    return pirun.refuses("infer", name, *CASE.flags(), saying=saying, **options)


def python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def huggingface_hub(call):
    return python(f"import huggingface_hub; print(huggingface_hub.{call})")


def checksum(name, content):
    if is_large(name, content):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def is_large(name, content):
    return name.endswith((".safetensors", ".model")) or len(content) > 100_000


@dataclass
class Reply:
    status: int | None = 200  # with None the connection drops before any reply
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    cut_after: int | None = None  # the connection drops after this many bytes of the body


@dataclass
class Request:
    server: str  # "hub" or "store"
    method: str
    path: str
    authorization: str | None
    range: str | None
    query: str


def unavailable():
    """A server's failure that may be retried at once, which keeps tests quick."""
    return Reply(503, {"Retry-After": 0})


def refusal(status, code):
    return Reply(status, {"X-Error-Code": code})


def content_reply(request, content, headers):
    if not request.range:
        return Reply(200, headers, content)
    start = int(re.fullmatch(r"bytes=(\d+)-", request.range)[1])
    return Reply(206, headers | {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}, content[start:])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, headers = self.server.hub, self.headers
        url = urlsplit(self.path)
        request = Request(
            self.server.role, self.command, url.path, headers["Authorization"], headers["Range"], url.query
        )
        hub.requests.append(request)
        reply = hub.answer(request)
        reply = hub.meddle(request, reply) or reply
        if reply.status is None:
            return
        with suppress(ConnectionError):
            self.send_response_only(reply.status)
            for name, value in {"Content-Length": len(reply.body), **reply.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(reply.body[: reply.cut_after])

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Hub:
    def __init__(self):
        self.commits, self.refs, self.large = {}, {}, {}
        self.gated, self.private = {}, {}  # repository: the token that opens it
        self.requests = []
        self.signature = "signature=" + "0" * 1500  # the query without which the store refuses
        self.meddle = lambda request, reply: None  # may change the reply, or return another
        self.servers = [self.start("hub"), self.start("store")]
        self.url = f"http://127.0.0.1:{self.servers[0].server_port}"
        self.store_url = f"http://localhost:{self.servers[1].server_port}"  # another host, as far as clients can tell

    def start(self, role):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.role = self, role
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def publish(self, repository, files, branch="main"):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        self.refs.setdefault(repository, {}).update({branch: commit, commit: commit})
        self.large |= {checksum(name, content): content for name, content in files.items()}
        return commit

    def downloads(self):
        return [request for request in self.requests if request.server == "store" and request.method == "GET"]

    def answer(self, request):
        if request.server == "store":
            if request.query != self.signature:
                return Reply(403)
            return content_reply(request, self.large[request.path[1:]], {"ETag": '"not-a-checksum"'})
        listing = re.fullmatch(r"/api/models/([^/]+/[^/]+)/(?:revision|tree)/([^/]+)()", request.path)
        match = listing or re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", request.path)
        if not match:
            return Reply(404)
        repository, revision, name = map(unquote, match.groups())
        token = (request.authorization or "").removeprefix("Bearer ")
        if repository not in self.refs or self.private.get(repository, token) != token:
            return refusal(404 if token else 401, "RepoNotFound")
        if not (commit := self.refs[repository].get(revision)):
            return refusal(404, "RevisionNotFound")
        files = self.commits[commit]
        if listing and "/tree/" in request.path:
            tree = [{"type": "file", "path": n, "size": len(c), "oid": checksum(n, c)} for n, c in files.items()]
            return Reply(body=json.dumps(tree).encode())
        if listing:
            siblings = [{"rfilename": name} for name in files]
            return Reply(body=json.dumps({"id": repository, "sha": commit, "siblings": siblings}).encode())
        if self.gated.get(repository, token) != token:
            return refusal(403 if token else 401, "GatedRepo")
        if name not in files:
            return refusal(404, "EntryNotFound")
        etag, headers = checksum(name, files[name]), {"X-Repo-Commit": commit}
        if not is_large(name, files[name]):
            return content_reply(request, files[name], headers | {"ETag": f'W/"{etag}"'})
        headers |= {"X-Linked-Etag": f'"{etag}"', "X-Linked-Size": len(files[name])}
        return Reply(302, headers | {"Location": f"{self.store_url}/{etag}?{self.signature}"}, b"Found")
