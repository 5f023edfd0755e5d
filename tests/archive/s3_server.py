"""A stand-in for S3 on the loopback address, which answers as Amazon's API reference says."""

import base64
import hashlib
import http.server
import os
import re
import threading
from contextlib import contextmanager
from urllib.parse import parse_qsl, unquote, urlparse
from xml.sax.saxutils import escape

PAGE = 3  # so that every listing of some length has several pages


class Handler(http.server.BaseHTTPRequestHandler):
    """One bucket, called `lab`. The keys may list, read and write, and nothing else."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        url, server = urlparse(self.path), self.server
        bucket, _, key = unquote(url.path)[1:].partition("/")
        query, size = dict(parse_qsl(url.query, True)), int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(size)) < size:
            self.close_connection = True
            return
        server.requests.append((self.command, key, query))
        signer = re.search("Credential=([^/]+)", self.headers.get("Authorization", ""))
        if signer and signer[1] != server.access_key:
            self.refuse(403, "InvalidAccessKeyId")
        elif failure := server.fail(self.command, key):
            self.refuse(*failure)
        elif bucket != "lab":
            self.refuse(404, "NoSuchBucket")
        elif "list-type" in query:
            self.list(query)
        elif query:
            self.refuse(403, "AccessDenied")
        elif self.command == "PUT":
            self.put(key, body)
        else:
            self.get(key)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def send(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def refuse(self, status, code):
        if status is None:  # the link is cut
            self.close_connection = True
            return
        words = f"<Error><Code>{code}</Code><Message>About {self.server.access_key}</Message></Error>"
        self.send(status, words.encode() if code else b"")

    def put(self, key, body):
        if self.headers["Content-MD5"] != base64.b64encode(hashlib.md5(body).digest()).decode():
            self.refuse(400, "BadDigest")
        elif self.headers["If-None-Match"] == "*" and key in self.server.objects:
            self.refuse(412, "PreconditionFailed")
        else:
            self.server.objects[key] = body
            self.send(200)

    def get(self, key):
        if (body := self.server.objects.get(key)) is None:
            self.refuse(404, "NoSuchKey")
        elif not (part := re.match(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            self.send(200, body)
        elif int(part[1]) >= len(body):
            self.refuse(416, "InvalidRange")
        else:
            self.send(206, body[int(part[1]) : int(part[2]) + 1 if part[2] else None])

    def list(self, query):
        prefix, after = query.get("prefix", ""), query.get("continuation-token", query.get("start-after", ""))
        found = {}
        for key, body in sorted(self.server.objects.items()):
            if not key.startswith(prefix):
                continue
            if query.get("delimiter") and "/" in (rest := key.removeprefix(prefix)):
                name = f"{prefix}{rest.partition('/')[0]}/"
                found[name] = f"<CommonPrefixes><Prefix>{escape(name)}</Prefix></CommonPrefixes>"
            else:
                about = f'<Size>{len(body)}</Size><ETag>"{hashlib.md5(body).hexdigest()}"</ETag>'
                found[key] = f"<Contents><Key>{escape(key)}</Key>{about}</Contents>"
        names = [name for name in found if name > after]
        inside = "".join(found[name] for name in names[:PAGE])
        if names[PAGE:]:
            token = f"<NextContinuationToken>{escape(names[PAGE - 1])}</NextContinuationToken>"
            inside += f"<IsTruncated>true</IsTruncated>{token}"
        self.send(200, f"<ListBucketResult>{inside}</ListBucketResult>".encode())

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    """`fail(method, key)` may give the status and the code of an error."""

    request_queue_size = 64

    def __init__(self, keys_file):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.keys_file = f"http://127.0.0.1:{self.server_port}", keys_file
        self.objects, self.requests, self.fail = {}, [], lambda method, key: None
        self.rotate()

    def rotate(self):
        """The earlier key stops working, and the user's file has the new one."""
        self.access_key = f"KEY{os.urandom(6).hex()}"
        self.keys_file.write_text(
            f"[default]\naws_access_key_id = {self.access_key}\naws_secret_access_key = secret\n"
        )


@contextmanager
def serving(folder, monkeypatch):
    """The AWS client is told of this server alone, and looks for keys in no other place."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Server(folder / "credentials") as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(server.keys_file))
        monkeypatch.setenv("AWS_CONFIG_FILE", str(folder / "config"))
        monkeypatch.setenv("BOTO_CONFIG", str(folder / "config"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
