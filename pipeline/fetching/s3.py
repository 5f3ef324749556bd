"""A prefix in an S3 bucket. The credentials and the endpoint are AWS's own environment variables."""

from collections.abc import Iterator
from contextlib import contextmanager

from botocore.exceptions import BotoCoreError, NoCredentialsError
from fsspec import AbstractFileSystem
from s3fs import S3FileSystem

from pipeline.errors import UsageError
from pipeline.fetching.base import FetchError, Job
from pipeline.fetching.files import WHOLE_FOLDER, Files, RemoteFiles, described, is_visible


class S3(Files):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.where, self.root = job.address, job.address.removeprefix("s3://").rstrip("/")
        if ":" in self.root.partition("/")[0] or not self.root:
            raise UsageError("Write s3://bucket/prefix, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")

    @contextmanager
    def connect(self) -> Iterator[AbstractFileSystem]:
        try:
            yield S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        except NoCredentialsError:
            raise UsageError("S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or a role.") from None
        except BotoCoreError as error:
            raise FetchError(f"S3 cannot be reached ({type(error).__name__}).") from None

    def _list(self, remote: AbstractFileSystem, name: str = WHOLE_FOLDER) -> RemoteFiles:
        """Lists only under the prefix. HEAD gives a coarser time, and may be refused for a folder's name."""
        bucket, _, prefix = f"{self.root}/".partition("/")
        found: RemoteFiles = {}
        following: dict[str, str] = {}
        while True:
            page = remote.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix + name, **following)
            for entry in page.get("Contents", ()):
                path = entry["Key"].removeprefix(prefix)
                if name in (WHOLE_FOLDER, path.partition("/")[0]) and all(map(is_visible, path.split("/"))):
                    found[path] = described(f"{bucket}/{entry['Key']}", entry | {"size": entry["Size"]})
            if not page.get("IsTruncated"):
                break
            following = {"ContinuationToken": page["NextContinuationToken"]}
        if not (found or name):
            self.job.notes.append("No file is under that prefix.")  # S3 cannot tell an empty folder from none.
        return found
