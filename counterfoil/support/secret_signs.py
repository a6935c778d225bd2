"""The names and texts that make a file look like a secret.

The review page is given these patterns too, so they have to be valid in JavaScript.
"""

_NAMES = (
    r"\.?env(rc)?|\.env[._-][^/]*",
    r"[^/]*\.(env(rc)?|pem|key|p8|p12|pfx|jks|keystore|kdbx|ppk|tfvars|tfstate|secrets?)",
    r"id_(rsa|dsa|ecdsa|ed25519)(?![^/]*\.pub$)[^/]*|kubeconfig",
    r"[._](netrc|npmrc|pypirc|pgpass|s3cfg|dockercfg|htpasswd|git-credentials|dev\.vars|my\.cnf)",
    r"([^/]*[._-])?(secrets?|credentials?|passwords?|service[_-]?account)"
    r"(([._-][^/]*)?\.(json|ya?ml|toml|ini|txt|xml|csv|conf|cfg|properties))?",
    r"(\.?secrets|\.ssh|\.aws|\.gnupg|\.kube|\.docker)/[^/]+",
)

SECRET_PATH = rf"(^|/)({'|'.join(_NAMES)})(~|\.(bak|old|orig|backup))?$"
"""Found in a path in lower case, with forward slashes. A backup is as secret as its original."""

SECRET_TEXT = (
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY|\bAKIA[0-9A-Z]{16}\b"
    r"|\b(gh[pousr]_|github_pat_|glpat-|[sr]k_live_|sk-(ant|proj)-|xox[a-z]-)[\w-]{16}"
)
