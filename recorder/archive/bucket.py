"""An archive's objects in S3-compatible storage, through s3fs, which also finds the credentials."""

import base64
import hashlib
import itertools
import random
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from recorder.archive.bucket_body import UploadBody
from recorder.archive.bucket_faults import BucketFault
from recorder.archive.objects import Objects, unmetered
from recorder.schema.errors import Unreachable
from recorder.store.format.paths import is_clutter
from recorder.store.read.local import PerProcess

_ATTEMPTS, _FIRST_WAIT_S = 6, 0.2  # each wait is about twice the last
_CONFIG = {
    "retries": {"mode": "standard", "total_max_attempts": 1},
    "request_checksum_calculation": "when_required",  # many servers lack the newer ones, and all check MD5
    "response_checksum_validation": "when_required",
    "s3": {"payload_signing_enabled": False},  # a body's MD5 is signed, so it need not be read once more
}
_CLIENTS: PerProcess[dict[str, Any]] = PerProcess()  # by their options


class _SourceFailed(Exception):
    """Carries the error of what was being sent, which says nothing about the server."""


class BucketObjects(Objects):
    """Under `s3://bucket/prefix`. `options` are those of s3fs."""

    readers = 8

    def __init__(self, location: str, options: dict[str, Any]) -> None:
        self.location, self._options = location, options
        self._bucket, _, self._prefix = f"{location.removeprefix('s3://')}/".partition("/")

    def inside(self, folder: str) -> "BucketObjects":
        return BucketObjects(f"{self.location}/{folder}", self._options)

    def _connect(self) -> Any:
        try:
            import s3fs
        except ImportError as error:
            fix = "In the checkout, run: pip install '.[s3]'"
            raise Unreachable(f"{self.location} needs s3fs.", fix=fix) from error
        config = _CONFIG | self._options.get("config_kwargs", {})
        client = s3fs.S3FileSystem(**self._options | {"config_kwargs": config, "skip_instance_cache": True})
        client.retries = 1  # s3fs would send a body again from where it had stopped
        return client

    def _client(self, stale: Any = None) -> Any:
        """A client reads its keys only once, so new keys take a new client. Threads share the new one."""
        clients, key = _CLIENTS.get(dict), repr(self._options)
        if clients.get(key, stale) is stale:
            clients[key] = self._connect()
        return clients[key]

    def _ask(self, verb: str, key: str, request: Callable[[Any], Any], expected: Collection[str] = ()) -> Any:
        """The answer, or the code of an error that is `expected`."""
        client, is_renewed, attempts = self._client(), False, 0
        while True:
            try:
                return request(client)
            except _SourceFailed as failed:
                raise failed.args[0] from None
            except Exception as error:  # botocore, aiohttp and s3fs each have their own
                fault, attempts = BucketFault.of(error), attempts + 1
            if fault.code in expected:
                return fault.code
            if fault.may_be_of_keys and not is_renewed:
                client, is_renewed = self._client(stale=client), True
            elif fault.may_pass and attempts < _ATTEMPTS:
                time.sleep(_FIRST_WAIT_S * 2**attempts * random.uniform(0.25, 0.5))
            else:
                server = client.s3.meta.endpoint_url if fault.status else ""
                path = f"s3://{self._bucket}/{key}"
                raise fault.explained(verb, self.location, path, server) from fault.error

    def get(self, name: str, start: int = 0, size: int | None = None) -> bytes | None:
        key, end = self._prefix + name, None if size is None else start + size

        def read(client: Any) -> Any:  # with no start, s3fs would ask twice
            return client.cat_file(f"{self._bucket}/{key}", start=start, end=end)

        answer = self._ask("read", key, read, ("NoSuchKey", "404", "InvalidRange"))  # a bare 404 has no code
        return bytes(answer) if not isinstance(answer, str) else b"" if answer == "InvalidRange" else None

    def _pages(self, prefix: str, **arguments: Any) -> Iterator[dict[str, Any]]:
        def list_page(client: Any) -> Any:
            return client.call_s3("list_objects_v2", Bucket=self._bucket, Prefix=prefix, **arguments)

        while True:
            yield (page := self._ask("list", prefix, list_page))
            if not page.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = page["NextContinuationToken"]

    def folders(self) -> list[str]:
        pages = self._pages(self._prefix, Delimiter="/")
        found = (each["Prefix"] for page in pages for each in page.get("CommonPrefixes", ()))
        return sorted(prefix.removeprefix(self._prefix).rstrip("/") for prefix in found)

    def names(self, folder: str, first: str = "", last: str | None = None) -> dict[str, str]:
        prefix = f"{self._prefix}{folder}/"
        pages = self._pages(prefix, **({"StartAfter": prefix + first[:-1]} if first else {}))
        listed = (
            (each["Key"].removeprefix(prefix), f"{each['Size']} {each.get('ETag', '')}")
            for page in pages
            for each in page.get("Contents", ())
        )
        wanted = itertools.takewhile(lambda pair: last is None or pair[0] <= last, listed)
        return {n: stamp for n, stamp in wanted if n >= first and not any(map(is_clutter, n.split("/")))}

    def put(
        self,
        name: str,
        blocks: Iterable[bytes],
        *,
        replace: bool = False,
        on_bytes: Callable[[int], None] = unmetered,
    ) -> bool:
        """With one request, since the parts of a multipart upload that is cut stay hidden, and are billed."""
        key, md5, size_bytes = self._prefix + name, hashlib.md5(usedforsecurity=False), 0
        for block in blocks:
            md5.update(block)
            size_bytes += len(block)
        about = {"ContentLength": size_bytes, "ContentMD5": base64.b64encode(md5.digest()).decode()}
        about |= {} if replace else {"IfNoneMatch": "*"}

        def send(client: Any) -> Any:
            body = UploadBody(blocks, on_bytes)
            try:
                return client.call_s3("put_object", Bucket=self._bucket, Key=key, Body=body, **about)
            finally:
                if body.error:
                    raise _SourceFailed(body.error)

        return not isinstance(self._ask("write", key, send, ("PreconditionFailed", "412")), str)

    def clear_drafts(self, folder: str) -> None:
        """A request that is cut leaves nothing."""
