"""What counts as a URL, and keeping secrets out of URLs and `storage_options`. No message here repeats a value."""

import re
from collections.abc import Mapping
from typing import Any

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]+://")
# A user and password before the host, or a query with a value, as in a signed URL. `container@account` is Azure's.
_SECRET_IN_URL = re.compile(r"://[^/\s]*:[^\s]*@|://\S*\?\S*=")
_SECRET_NAME = re.compile(r"secret|passw|passphrase|token|credential|connectionstring|auth|headers|username|key(id)?$")
# Names of a key or of a way to sign in, which are not secrets themselves.
_HARMLESS = {("token", "anon"), ("token", "google_default"), ("token", "cloud")}
USUAL_PLACES = "put credentials in the client's usual places, such as AWS_ACCESS_KEY_ID or ~/.aws/credentials"


def is_url(location: object) -> bool:
    return isinstance(location, str) and bool(_URL.match(location.strip()))


def holds_secret(text: str) -> bool:
    return "://" in text and bool(_SECRET_IN_URL.search(text))


def checked_url(url: str) -> str:
    """The URL in one spelling. Raises ValueError."""
    scheme, _, rest = url.strip().partition("://")
    if holds_secret(url):
        raise ValueError(f"this URL holds a password or a signature, which would be stored; {USUAL_PLACES}")
    if not rest.strip("/"):
        raise ValueError(f"{scheme}:// names no bucket; write it like s3://bucket/prefix")
    return f"{scheme.lower()}://{rest.rstrip('/')}"


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options that may be stored in settings and logs. Raises ValueError."""
    for name, value in options.items():
        plain = re.sub(r"[^a-z]", "", str(name).lower())
        if ":" in str(name):
            raise ValueError(f'"{name.partition(":")[0]}" needs a space after its colon')
        named = _SECRET_NAME.search(plain) and plain != "ssekmskeyid" and (plain, str(value)) not in _HARMLESS
        if isinstance(value, Mapping) and not named:
            checked_options(value)
        elif named or holds_secret(str(value)):
            raise ValueError(f'"{name}" holds a secret, which would be stored; {USUAL_PLACES}')
    return dict(options)
