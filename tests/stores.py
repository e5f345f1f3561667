"""Remote storage for tests. Beam's own file system classes talk to all of it.

S3 is moto's server on loopback. GCS and HDFS are fake clients.
"""

import contextlib
import datetime
import io
import shutil
import sys
import uuid
from types import SimpleNamespace

from tests.engines import free_port, server


@contextlib.contextmanager
def s3_server(folder):
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with server(command, port, folder / "moto.log"):
        yield f"http://127.0.0.1:{port}"


class S3:
    """Each store has a ``root`` URL, the ``flags`` that Beam needs, ``put`` and ``contents``."""

    def __init__(self, endpoint):
        import boto3

        self._bucket = uuid.uuid4().hex
        self._client = boto3.client("s3", "us-east-1", None, False, None, endpoint, "test", "test")
        self._client.create_bucket(Bucket=self._bucket)
        self.root = f"s3://{self._bucket}"
        self.flags = [f"--s3_endpoint_url={endpoint}", "--s3_region_name=us-east-1"]
        self.flags += ["--s3_access_key_id=test", "--s3_secret_access_key=test"]

    def put(self, name, data):
        self._client.put_object(Bucket=self._bucket, Key=name, Body=data)

    def contents(self):
        listed = self._client.list_objects_v2(Bucket=self._bucket).get("Contents", [])
        return {
            key: self._client.get_object(Bucket=self._bucket, Key=key)["Body"].read()
            for key in [each["Key"] for each in listed]
        }


class Gcs:
    """It is its own client and bucket. An object that holds ``FORBIDDEN`` cannot be read."""

    FORBIDDEN = b"forbidden"
    root, name = "gs://bucket", "bucket"
    flags = ("--no_auth",)

    def __init__(self, monkeypatch):
        from apache_beam.io.gcp import gcsio

        self.objects = {}
        self.put, self.contents = self.objects.__setitem__, self.objects.copy
        monkeypatch.setattr(gcsio, "create_storage_client", lambda *_, **__: self)
        monkeypatch.setattr(gcsio, "BeamBlobWriter", lambda blob, *_, **__: _Upload(blob.put))

    def bucket(self, name):
        return self

    def blob(self, name):
        return _Blob(self, name)

    def get_blob(self, name, **_):
        return _Blob(self, name).reload() if name in self.objects else None

    def list_blobs(self, *_, prefix, **__):
        return [self.get_blob(name) for name in sorted(self.objects) if name.startswith(prefix)]

    def batch(self, **_):
        self._batch = _Batch()
        return self._batch

    def delete_blob(self, name, **_):
        status = 404 if self.objects.pop(name, None) is None else 204
        self._batch._responses.append(SimpleNamespace(status_code=status))

    def copy_blob(self, blob, bucket, name):
        self.objects[name] = self.objects[blob.name]
        self._batch._responses.append(SimpleNamespace(status_code=200))


class _Batch(contextlib.nullcontext):
    def __init__(self):
        super().__init__()
        self._responses = []


class _Blob:
    size = chunk_size = generation = content_encoding = None
    updated = datetime.datetime(2024, 1, 1)

    def __init__(self, bucket, name):
        self.bucket, self.name = bucket, name

    def exists(self, **_):
        return self.name in self.bucket.objects

    def put(self, data):
        self.bucket.put(self.name, data)

    def reload(self, **_):
        self.size = len(self.bucket.objects[self.name])
        return self

    def download_as_bytes(self, start, end, **_):
        from google.api_core.exceptions import Forbidden

        if (data := self.bucket.objects[self.name]) == Gcs.FORBIDDEN:
            raise Forbidden("no storage.objects.get access")
        return data[start : None if end is None else end + 1]


class _Upload(io.BytesIO):
    def __init__(self, put):
        super().__init__()
        self._put = put

    def close(self):
        if not self.closed:
            self._put(self.getvalue())
        super().close()


class Hdfs:
    """It is its own client, on a local folder. A rename fails where it would on HDFS."""

    root = "hdfs://data"
    flags = ("--hdfs_host=127.0.0.1", "--hdfs_port=1", "--hdfs_user=test")

    def __init__(self, monkeypatch, folder):
        import hdfs

        self._folder, self._error = folder, hdfs.HdfsError
        self.makedirs("/data")
        monkeypatch.setattr(hdfs, "InsecureClient", lambda *_, **__: self)

    def put(self, name, data):
        with self.write(f"/data/{name}") as file:
            file.write(data)

    def contents(self):
        top = self._folder / "data"
        return {str(p.relative_to(top)): p.read_bytes() for p in top.rglob("*") if p.is_file()}

    def _local(self, path):
        return self._folder / path.strip("/")

    def status(self, path, strict=True):
        if not (local := self._local(path)).exists():
            return None
        return {"length": local.stat().st_size * local.is_file(), "modificationTime": 0}

    def list(self, path, status):
        if not self._local(path).is_dir():
            raise self._error("%r is not a directory.", path)
        return [(p.name, self.status(f"{path}/{p.name}")) for p in self._local(path).iterdir()]

    def read(self, path, offset, length):
        return io.BytesIO(self._local(path).read_bytes()[offset : offset + length])

    def write(self, path):
        self.makedirs(path.rpartition("/")[0])
        return self._local(path).open("xb")

    def makedirs(self, path):
        self._local(path).mkdir(parents=True, exist_ok=True)

    def rename(self, source, target):
        if self._local(target).exists() or not self._local(target).parent.exists():
            raise self._error("Unable to rename %r.", source)
        self._local(source).rename(self._local(target))

    def delete(self, path, recursive):
        shutil.rmtree(self._local(path), ignore_errors=True)
        self._local(path).unlink(missing_ok=True)
