"""Credentials come from the configuration, and from nowhere else."""

import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from counterfoil.backend import Failure
from counterfoil.tools.buckets import backend
from counterfoil.tools.buckets.client import new_clients
from counterfoil.tools.buckets.quick_reads import QuickReads
from counterfoil.tools.buckets.settings import BucketSettings
from counterfoil.tools.buckets.store import Store
from tests.harness.processes import PROGRAM
from tests.harness.provider import Provider
from tests.harness.seaweedfs import KEY, SECRET, unversioned, versioned

pytestmark = pytest.mark.slow

SECTION = '[buckets.assets]\nendpoint = "http://127.0.0.1:9"\n'
KEYS = 'access_key_id = "id"\nsecret_access_key = "secret"\n'


@pytest.fixture
def bystander(monkeypatch):
    """A socket on loopback, at which everything that an AWS SDK would ask for is pointed."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        for name, value in {
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": url,
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": url,
            "AWS_ENDPOINT_URL": url,
            "AWS_ENDPOINT_URL_S3": url,
            "HTTP_PROXY": url,
            "NO_PROXY": "",
            "AWS_DEFAULTS_MODE": "auto",  # This asks the instance for its region.
            "AWS_ACCESS_KEY_ID": "from-the-environment",
            "AWS_SECRET_ACCESS_KEY": "from-the-environment",
            "AWS_SESSION_TOKEN": "from-the-environment",
            "AWS_DEFAULT_REGION": "eu-west-3",
            "AWS_PROFILE": "missing",
            "AWS_USE_FIPS_ENDPOINT": "true",
        }.items():
            monkeypatch.setenv(name, value)
        # Reading any of these files would fail.
        for name in ("config", "credentials", "models/endpoints.json"):
            (path := Path.home() / ".aws" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text("[")
        yield listener


def assert_not_contacted(listener):
    with pytest.raises(BlockingIOError):
        listener.accept()


@unversioned
def test_nothing_is_taken_from_the_environment_the_home_or_the_instance(rig, bucket, bystander):
    run = rig.call("s3_put", key="a", content="1")["run"]
    assert bucket.keys() == ["a"] and rig.roll_back(run)["status"] == "recovered"
    assert_not_contacted(bystander)


def test_with_no_endpoint_the_client_is_for_amazon_with_the_configured_keys(bystander):
    settings = BucketSettings(bucket="assets", access_key_id="id\n", secret_access_key="secret")
    for client in new_clients(settings):  # They are only looked at.
        assert client.meta.endpoint_url == "https://s3.amazonaws.com"
        assert client._get_credentials().get_frozen_credentials()[:3] == ("id", "secret", None)
    assert settings.target == "s3://assets"
    assert_not_contacted(bystander)


@pytest.mark.parametrize(
    ("section", "place"),
    [
        (SECTION, "access_key_id"),
        (SECTION + KEYS.replace('"secret"', '""'), "secret_access_key"),
        (SECTION.replace("//", "//user:hunter2@") + KEYS, "endpoint"),
        (SECTION + KEYS + 'ca_file = "none.pem"', "ca_file"),
        (SECTION + KEYS + 'bucket = "a/b"', "bucket"),
    ],
)
def test_a_missing_or_faulty_setting_stops_the_server(rig, bystander, section, place):
    rig.configure(section)
    said = rig.cli("check", "--config", rig.config, exits=1).output
    assert f"buckets.assets.{place}" in said and "hunter2" not in said
    assert_not_contacted(bystander)


@versioned
def test_a_person_rolls_back_later_with_todays_keys_and_the_ledger_has_none(rig, bucket):
    secrets = rig.folder / "secrets.env"
    secrets.write_text(f"S3_SECRET={SECRET}")
    section = 'env_file = "secrets.env"\n' + bucket.section().replace(SECRET, "${S3_SECRET}")
    rig.configure(section)
    bucket.put("a", "old")
    rig.call("s3_put", key="a", content="new")
    rig.restart()
    for path in filter(Path.is_file, rig.state.rglob("*")):
        assert not any(word.encode() in path.read_bytes() for word in (KEY, SECRET))
    rig.configure(section.replace(bucket.name, "another"))
    assert "wrong_backend" in rig.cli("rollback", "last", "--yes", exits=3).output
    rig.configure(section)
    secrets.write_text("")
    assert "S3_SECRET" in rig.cli("rollback", "last", "--yes", exits=3).output
    secrets.write_text(f"S3_SECRET={SECRET}")
    command = [*PROGRAM, "rollback", "last", "--yes", "--state", rig.state]
    subprocess.run(command, check=True, cwd=rig.root)
    assert bucket.texts() == {"a": "old"}


def test_without_the_extra_the_section_says_how_to_install_it(rig, monkeypatch):
    monkeypatch.setattr(backend, "find_spec", lambda name: None)
    rig.configure(SECTION + KEYS)
    assert "[s3]" in rig.cli("check", "--config", rig.config, exits=1).output


def test_a_server_imports_botocore_only_when_a_bucket_is_used(rig):
    rig.configure(SECTION + KEYS)
    command = [sys.executable, "-X", "importtime", "-m", "counterfoil", "serve"]
    command += ["--state", rig.state, "--config", rig.config]
    imported = subprocess.run(command, input="", capture_output=True, text=True, check=True).stderr
    assert "counterfoil.tools.buckets.backend" in imported and "botocore" not in imported


@pytest.mark.parametrize("trusted", [True, False])
def test_only_a_trusted_server_is_sent_a_read(tmp_path, trusted):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))
    with Provider(context) as server:
        keys = {"access_key_id": "id", "secret_access_key": "secret"}
        settings = BucketSettings(
            bucket="b", endpoint=server.url, ca_file=ca_file if trusted else None, **keys
        )
        headers = QuickReads(settings, new_clients(settings)[0]).headers("a b", "")
    assert headers == ({} if trusted else None)
    assert [each.target for each in server.received] == ["/v1/b/a%20b"] * trusted


def test_a_reply_that_is_not_xml_is_a_plain_error():
    keys = {"access_key_id": "id", "secret_access_key": "secret"}
    with Provider() as server, pytest.raises(Failure, match="cannot be read"):
        Store(BucketSettings(bucket="b", endpoint=server.url, **keys)).grants("a/b", "")
