"""A prefix in an S3 bucket. The credentials and the endpoint are AWS's own environment variables."""

from collections.abc import Iterator
from contextlib import contextmanager

from botocore.exceptions import BotoCoreError, NoCredentialsError
from fsspec import AbstractFileSystem
from s3fs import S3FileSystem

from pipeline.errors import UsageError
from pipeline.fetching.base import FetchError, Job
from pipeline.fetching.files import Files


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
