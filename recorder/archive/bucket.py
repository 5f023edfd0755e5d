"""An archive's objects in S3-compatible storage, through s3fs, which also finds the credentials."""

import base64
import contextlib
import hashlib
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from recorder.archive.objects import Objects
from recorder.schema.errors import Unreachable
from recorder.store.format.paths import is_clutter
from recorder.store.read.local import PerProcess

PART_BYTES = 16 << 20  # what one request sends
_CONFIG = {
    "retries": {"mode": "standard", "total_max_attempts": 2},
    "request_checksum_calculation": "when_required",  # many servers lack the newer ones, and all check MD5
    "response_checksum_validation": "when_required",
}
_NO_KEYS = (
    "Put them in ~/.aws/credentials of the account that runs this, or set AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY."
)


class Forbidden(Unreachable):
    """The server answered, and does not allow that."""


def _code(error: BaseException) -> str:
    """The server's own name for an error, which s3fs keeps as its cause."""
    return str((getattr(error.__cause__ or error, "response", None) or {}).get("Error", {}).get("Code", ""))


def _with_md5(data: bytes) -> dict[str, Any]:
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"Body": data, "ContentMD5": base64.b64encode(digest).decode()}


def _parts(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """All but the last have the same size, as some servers require."""
    held = bytearray()
    for block in blocks:
        held += block
        while len(held) > PART_BYTES:
            yield bytes(held[:PART_BYTES])
            del held[:PART_BYTES]
    yield bytes(held)


class BucketObjects(Objects):
    """Under `s3://bucket/prefix`. `options` are those of s3fs."""

    readers = 8

    def __init__(self, location: str, options: dict[str, Any]) -> None:
        self.location, self._options = location, options
        self._bucket, _, self._prefix = f"{location.removeprefix('s3://')}/".partition("/")
        self._client: PerProcess[Any] = PerProcess()

    def inside(self, folder: str) -> "BucketObjects":
        return BucketObjects(f"{self.location}/{folder}", self._options)

    def _connect(self) -> Any:
        try:
            import s3fs
        except ImportError as error:
            fix = "In the checkout, run: pip install '.[s3]'"
            raise Unreachable(f"{self.location} needs s3fs.", fix=fix) from error
        config = _CONFIG | self._options.get("config_kwargs", {})
        return s3fs.S3FileSystem(**self._options | {"config_kwargs": config})

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[Any]:
        try:
            yield self._client.get(self._connect)
        except Unreachable:
            raise
        except Exception as error:  # botocore, aiohttp and s3fs each have their own
            raise self._explained(error) from error

    def _explained(self, error: Exception) -> Unreachable:
        from botocore.exceptions import NoCredentialsError, PartialCredentialsError

        if isinstance(error, NoCredentialsError | PartialCredentialsError):
            return Unreachable(f"There are no credentials for {self.location}.", fix=_NO_KEYS)
        if _code(error) == "NoSuchBucket":
            return Unreachable(
                f"There is no bucket {self._bucket}.", fix="Create it, or correct the address."
            )
        if isinstance(error, PermissionError):  # the server's own words can quote the key
            fix = "Check the keys, that they may list, read and write there, and this machine's clock."
            return Forbidden(f"{self.location} refused the credentials ({_code(error)}).", fix=fix)
        why = str(error).rstrip(".") or type(error).__name__
        return Unreachable(f"Cannot reach {self.location}: {why}.", fix="Check the network and the server.")

    def _call(self, method: str, **arguments: Any) -> Any:
        with self._reaching() as client:
            return client.call_s3(method, Bucket=self._bucket, **arguments)

    def get(self, name: str, start: int = 0, size: int | None = None) -> bytes | None:
        path, end = f"{self._bucket}/{self._prefix}{name}", None if size is None else start + size
        with self._reaching() as client:
            try:
                return bytes(client.cat_file(path, start=start, end=end))  # with no start, it asks twice
            except OSError as error:
                if _code(error) not in ("NoSuchKey", "404", "InvalidRange"):  # a bare 404 has no other code
                    raise
                return b"" if _code(error) == "InvalidRange" else None

    def _pages(self, prefix: str, **arguments: Any) -> Iterator[dict[str, Any]]:
        while True:
            yield (page := self._call("list_objects_v2", Prefix=prefix, **arguments))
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

    def put(self, name: str, blocks: Iterable[bytes], *, replace: bool = False) -> bool:
        key, parts = self._prefix + name, _parts(blocks)
        only_new = {} if replace else {"IfNoneMatch": "*"}
        ahead = list(itertools.islice(parts, 2))
        try:
            if len(ahead) == 1:
                self._call("put_object", Key=key, **_with_md5(ahead[0]), **only_new)
            else:
                self._put_parts(key, itertools.chain(ahead, parts), only_new)
        except Unreachable as error:
            if (
                isinstance(error.__cause__, FileExistsError)
                or _code(error.__cause__ or error) == "PreconditionFailed"
            ):
                return False
            raise
        return True

    def _put_parts(self, key: str, parts: Iterable[bytes], only_new: dict[str, str]) -> None:
        upload = {"Key": key, "UploadId": self._call("create_multipart_upload", Key=key)["UploadId"]}
        try:
            sent = [
                {
                    "PartNumber": n,
                    "ETag": self._call("upload_part", PartNumber=n, **upload, **_with_md5(part))["ETag"],
                }
                for n, part in enumerate(parts, 1)
            ]
            self._call("complete_multipart_upload", MultipartUpload={"Parts": sent}, **upload, **only_new)
        except Exception:
            with contextlib.suppress(Unreachable):
                self._call("abort_multipart_upload", **upload)
            raise

    def clear_drafts(self, folder: str) -> None:
        with contextlib.suppress(Unreachable):  # a key that may not do this still syncs
            found = self._call("list_multipart_uploads", Prefix=f"{self._prefix}{folder}/")
            for upload in found.get("Uploads", ()):
                self._call("abort_multipart_upload", Key=upload["Key"], UploadId=upload["UploadId"])
