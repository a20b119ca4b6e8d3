"""A store in an S3 bucket. Credentials and the endpoint come from the usual AWS settings."""

import errno
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from simstudy.engine.errors import InvalidArgumentError, StoreError
from simstudy.engine.store.backend import FileInfo, LockConflictError
from simstudy.engine.store.retry import retry_transient_errors

try:
    from botocore.exceptions import BotoCoreError, HTTPClientError
    from botocore.exceptions import ConnectionError as BotoConnectionError
    from s3fs import S3FileSystem
except ImportError:
    raise StoreError(
        "a store at a URL needs the s3 extra: pip install '.[s3]' in simstudy's checkout"
    ) from None


class S3Backend:
    def __init__(self, url: str) -> None:
        # Not `urlsplit`: a key may contain "#".
        scheme, _, path = url.partition("://")
        bucket, _, prefix = path.partition("/")
        # These messages do not repeat the URL, which may contain a secret.
        if scheme != "s3":
            raise InvalidArgumentError("a store is a path or an s3:// URL")
        if "@" in url or "?" in url:
            raise InvalidArgumentError(
                "a store's URL cannot hold credentials or options: use the AWS_* variables"
            )
        if not prefix.strip("/"):
            raise InvalidArgumentError("a store's URL needs a name after the bucket: s3://bucket/study.zarr")
        self.location = url.rstrip("/")
        self._bucket, self._prefix = bucket, prefix.strip("/")
        self._s3 = S3FileSystem(use_listings_cache=False, skip_instance_cache=True)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (BotoConnectionError, HTTPClientError) as error:
            raise OSError(errno.ECONNRESET, f"{self.location}: {error}") from None
        except BotoCoreError as error:
            raise OSError(f"{self.location}: {error}") from None

    def _put_object(self, key: str, content: bytes, **condition: str) -> None:
        with self._translate_errors():
            self._s3.call_s3(
                "put_object", Bucket=self._bucket, Key=f"{self._prefix}/{key}", Body=content, **condition
            )

    def read(self, key: str) -> bytes | None:
        return self._read_from(key, None)

    def read_suffix(self, key: str, byte_count: int) -> bytes | None:
        try:
            return self._read_from(key, -byte_count)
        except OSError as error:
            if error.errno == errno.EINVAL:  # InvalidRange: the object is empty
                return b""
            raise

    def get_identity(self) -> str:
        return f"s3://{self._bucket}/{self._prefix}"

    @retry_transient_errors
    def _read_from(self, key: str, start: int | None) -> bytes | None:
        try:
            with self._translate_errors():
                return bytes(self._s3.cat_file(f"{self.location}/{key}", start=start))
        except FileNotFoundError:
            return None

    @retry_transient_errors
    def write(self, key: str, content: bytes) -> None:
        self._put_object(key, content)

    @retry_transient_errors
    def compare_and_swap(self, key: str, expected: bytes | None, content: bytes) -> None:
        try:
            if expected is None:
                self._put_object(key, content, IfNoneMatch="*")
                return
            with self._translate_errors():
                tag = self._s3.info(f"{self.location}/{key}")["ETag"]
            if (current := self.read(key)) == content:  # an earlier attempt succeeded, and its reply was lost
                return
            if current != expected:
                raise LockConflictError
            self._put_object(key, content, IfMatch=tag)
        except OSError as error:
            current = self.read(key)
            if current == content:  # the request was repeated after it had succeeded
                return
            if current != expected:
                raise LockConflictError from None
            if isinstance(error, FileNotFoundError):
                raise StoreError(f"there is no bucket {self._bucket}") from None
            raise

    @retry_transient_errors
    def delete(self, key: str) -> None:
        with self._translate_errors():
            self._s3.rm_file(f"{self.location}/{key}")

    @retry_transient_errors
    def list_top_level(self) -> list[str]:
        try:
            with self._translate_errors():
                paths = self._s3.ls(self.location)
        except FileNotFoundError:
            return []
        # A console's "Create folder" leaves an empty object with the name of the prefix.
        return [name for path in paths if (name := path.rpartition("/")[2])]

    @retry_transient_errors
    def list_files(self) -> dict[str, FileInfo]:
        with self._translate_errors():
            objects = self._s3.find(self.location, detail=True)
        root = f"{self._bucket}/{self._prefix}/"
        return {
            path.removeprefix(root): FileInfo(info["size"], info["LastModified"].timestamp())
            for path, info in objects.items()
            if not path.endswith("/")
        }

    @retry_transient_errors
    def get_modified_time(self, key: str) -> float:
        with self._translate_errors():
            return float(self._s3.modified(f"{self.location}/{key}").timestamp())

    def acquire_lock(self) -> AbstractContextManager[None]:
        return nullcontext()
