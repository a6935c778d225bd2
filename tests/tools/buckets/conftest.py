import pytest

from tests.harness import seaweedfs
from tests.harness.proxy import Proxy


@pytest.fixture(scope="session")
def s3():
    if not seaweedfs.program():
        pytest.skip(seaweedfs.MISSING)
    with seaweedfs.serving() as server:
        yield server


@pytest.fixture(params=[True, False], ids=["versioned", "unversioned"])
def bucket(request, rig, s3):
    """A bucket that the rig serves, with versioning and without."""
    made = s3.bucket(versioned=request.param)
    rig.configure(made.section())
    return made


@pytest.fixture
def proxy(rig, bucket):
    """Stands between the rig and the bucket."""
    with Proxy(bucket.server.port) as between:
        rig.configure(bucket.section(port=between.port))
        yield between
