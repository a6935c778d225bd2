"""Recognising files that look like secrets, so that they are not put on a screen unasked."""

import os
import re
from collections.abc import Iterable

from counterfoil.tools.files.access import credentials

_NAME = re.compile(
    r"(.*\.)?env(rc)?|\.env[._-].*|\.dev\.vars|id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub$).*"
    r"|[._]netrc|\.(npmrc|pypirc|pgpass|htpasswd|my\.cnf|s3cfg|dockercfg)|kubeconfig"
    r"|.*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|kdbx|tfvars|tfstate|secrets?)"
    r"|(.*[._-])?(secrets?|credentials?|passwords?|service[_-]?account)"
    r"(([._-].*)?\.(json|ya?ml|toml|ini|cfg|conf|txt|csv|xml|properties))?"
)
_FOLDERS = {".ssh", ".aws", ".gnupg", ".kube", ".docker", "secrets", ".secrets"}
_PRIVATE_KEY = b"PRIVATE KEY-----"


def looks_secret(paths: Iterable[str], contents: Iterable[bytes]) -> bool:
    """Whether any of a file's paths, or any of its versions, suggests that it holds secrets."""
    return any(map(_is_named_so, paths)) or any(_PRIVATE_KEY in data for data in contents)


def _is_named_so(path: str) -> bool:
    folder, name = os.path.split(path.lower())
    in_secret_folder = os.path.basename(folder) in _FOLDERS
    return in_secret_folder or bool(_NAME.fullmatch(name)) or credentials.is_credential_file(path)
