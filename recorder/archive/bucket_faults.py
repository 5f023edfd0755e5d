"""What a failed request to S3 means: whether to try it again, and what to tell the user. No I/O."""

from dataclasses import dataclass

from recorder.schema.errors import DatasetError, Unreachable

_KEYS = "Check the keys in ~/.aws/credentials, or in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_NO_KEYS = (
    "Put them in ~/.aws/credentials of the account that runs this, or set AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY."
)
_EXPIRED = ("The session token for {location} has expired, or is not valid.", "Sign in again, for new keys.")
_BUSY = (
    "The server of {location} keeps asking for fewer requests.",
    "Try again later, or with fewer rigs or workers at once.",
)
_CONFLICT = ("Another writer keeps changing {path}.", "Run it again.")
# By the server's code, or else its status. Its own words are never repeated, since they can quote the key.
_CAUSES: dict[str | int, tuple[str, str]] = {
    "NoSuchBucket": ("There is no bucket {bucket} at {server}.", "Create it, or correct the address."),
    "InvalidAccessKeyId": (
        "{server} does not know the access key for {location}.",
        f"{_KEYS}. If that is the wrong server, set AWS_ENDPOINT_URL.",
    ),
    "SignatureDoesNotMatch": ("The secret key for {location} does not fit its access key.", f"{_KEYS}."),
    "ExpiredToken": _EXPIRED,
    "InvalidToken": _EXPIRED,
    "TokenRefreshRequired": _EXPIRED,
    "RequestTimeTooSkewed": (
        "This machine's clock is too far from that of {server}.",
        "Set the one that is wrong, as with `sudo timedatectl set-ntp true`.",
    ),
    "AuthorizationHeaderMalformed": (
        "{server} expects another region for {location}, or a key is malformed.",
        f"Set the bucket's region in ~/.aws/config. {_KEYS}.",
    ),
    "InvalidObjectState": (
        "{path} is in cold storage.",
        "Restore the archive's objects, as with `aws s3api restore-object`, and keep its prefix out of "
        "the rules that move objects there.",
    ),
    "SlowDown": _BUSY,
    429: _BUSY,
    "ConditionalRequestConflict": _CONFLICT,
    "OperationAborted": _CONFLICT,
    501: (
        "{server} lacks a feature that is needed to {verb} {path}.",
        "An archive needs ListObjectsV2, ranged reads, and If-None-Match on a put. Upgrade the server, or "
        "use another.",
    ),
}
_PASSING_CODES = ("ConditionalRequestConflict", "OperationAborted", "RequestTimeout", "BadDigest")
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class Forbidden(Unreachable):
    """The keys are good, or there are none, and the server does not allow that."""


@dataclass(frozen=True)
class BucketFault:
    """`status` is 0 if the server gave no answer."""

    error: Exception
    status: int
    code: str
    is_of_setup: bool  # the client's own settings or keys kept it from asking

    @classmethod
    def of(cls, error: Exception) -> "BucketFault":
        from botocore import exceptions

        # s3fs turns the server's answer into an OSError, and keeps the original as its cause.
        if isinstance(cause := error.__cause__ or error, exceptions.ClientError):
            status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return cls(error, status, str(cause.response.get("Error", {}).get("Code") or status), False)
        of_link = exceptions.ConnectionError | exceptions.HTTPClientError | exceptions.IncompleteReadError
        is_local = isinstance(error, exceptions.BotoCoreError | ValueError | TypeError)
        return cls(error, 0, "", is_local and not isinstance(error, of_link))

    @property
    def may_be_of_keys(self) -> bool:
        return self.is_of_setup or self.status in (401, 403) or _CAUSES.get(self.code) is _EXPIRED

    @property
    def may_pass(self) -> bool:
        is_of_link = not self.status and not self.is_of_setup
        return is_of_link or self.status in _PASSING_STATUSES or self.code in _PASSING_CODES

    def explained(self, verb: str, location: str, path: str, server: str) -> DatasetError:
        from botocore.exceptions import NoCredentialsError, PartialCredentialsError

        if isinstance(self.error, NoCredentialsError | PartialCredentialsError):
            return Unreachable(f"There are no credentials for {location}.", fix=_NO_KEYS)
        if not self.status:
            why = str(self.error).rstrip(".") or type(self.error).__name__
            if self.is_of_setup:
                fix = "Check ~/.aws/config, and the variables that begin with AWS_."
                return Unreachable(f"Cannot ask for {location}: {why}.", fix=fix)
            return Unreachable(f"Cannot reach {location}: {why}.", fix="Check the network and the server.")
        if self.code == "EntityTooLarge" or self.status == 413:  # other episodes can still be sent
            fix = "Raise the limit of the server or its proxy, or send this episode to a folder."
            return DatasetError(f"{path} is too large for {server}.", fix=fix)
        if self.code in ("AccessDenied", "403"):
            fix = f"Check the address, and that the keys may list, read and write under {location}."
            return Forbidden(f"These keys may not {verb} {path}.", fix=fix)
        if cause := _CAUSES.get(self.code) or _CAUSES.get(self.status):
            words = {"verb": verb, "location": location, "path": path, "server": server}
            return Unreachable(cause[0].format(bucket=location.split("/")[2], **words), fix=cause[1])
        what = f"Cannot {verb} {path}: {server} answered {self.status} {self.code}."
        return Unreachable(what, fix="See that server's log, or its documentation of this code.")
