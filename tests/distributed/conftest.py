import json
import shutil
import subprocess
from contextlib import suppress

import pytest
from pyarrow import fs

from amsf_ray.core.storage import StoragePath
from tests.distributed.nodes import find_free_ports
from tests.processes import wait_until

ACCESS_KEY, SECRET_KEY = "test-key", "test-secret"


@pytest.fixture(scope="package")
def optional_bucket(tmp_path_factory):
    """A bucket of a SeaweedFS server on loopback, or None if `weed` is not on PATH."""
    if not shutil.which("weed"):
        yield None
        return
    directory = tmp_path_factory.mktemp("seaweed")
    credentials = {"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}
    identity = {"name": "test", "credentials": [credentials], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    port_flags = [
        f"{component}.port{suffix}"
        for component in ("master", "volume", "filer", "s3")
        for suffix in ("", ".grpc")
    ]
    ports = dict(zip(port_flags, find_free_ports(len(port_flags)), strict=True))
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    command = [
        *("weed", "server", "-s3", "-dir=.", "-s3.config=s3.json", "-master.telemetry=false"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=100MiB"),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-master.peers=none"),
        *(f"-{flag}={port}" for flag, port in ports.items()),
    ]

    def is_ready():
        assert server.poll() is None, (directory / "log").read_text()
        with suppress(OSError):
            filesystem.create_dir("lab")
            StoragePath.parse("s3://lab/ready").write_bytes(b"yes")
            return True

    with (
        pytest.MonkeyPatch.context() as patch,
        (directory / "log").open("w") as log,
        subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as server,
    ):
        try:
            for name in ("AWS_ENDPOINT_URL_S3", "AWS_SESSION_TOKEN", "AWS_PROFILE"):
                patch.delenv(name, raising=False)
            patch.setenv("AWS_ENDPOINT_URL", endpoint)
            patch.setenv("AWS_REGION", "us-east-1")
            patch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
            patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            filesystem = fs.S3FileSystem(
                endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True
            )
            wait_until(is_ready, 120)
            yield StoragePath.parse("s3://lab")
        finally:
            server.kill()


@pytest.fixture
def bucket(optional_bucket):
    return optional_bucket or pytest.skip("`weed` (SeaweedFS, from conda-forge) is not on PATH")
