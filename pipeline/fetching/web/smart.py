"""Signs in to a FHIR server as a SMART backend service."""

import json
import time
from typing import Any
from uuid import uuid4

import jwt
from cryptography.hazmat.primitives.asymmetric.ec import SECP384R1
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from pipeline.errors import UsageError
from pipeline.fetching.base import Job
from pipeline.web import Client

ASSERTION = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
SECONDS_VALID = 240
"""A server takes an assertion for five minutes at most."""


class BackendService:
    def __init__(self, job: Job, base: str) -> None:
        self._job, self._base, self._client = job, base, Client("The FHIR server's sign-in")
        self._id, (self._key, self._key_id) = job.needed("user"), _private_key(job)
        self._algorithm = _algorithm_for(self._key)
        self._token, self._renew_at = "", 0.0

    def forget_token(self) -> None:
        self._renew_at = 0.0

    def token(self) -> str:
        """An export outlasts a token, so each is renewed when half of its life is over."""
        if time.monotonic() >= self._renew_at:
            try:
                self._sign_in()
            except (LookupError, TypeError, ValueError):
                raise self._client.unexpected() from None
        return self._token

    def _sign_in(self) -> None:
        about = f"{self._base}/.well-known/smart-configuration"
        url = self._client.json("GET", about, headers={"Accept": "application/json"})["token_endpoint"]
        reply = self._client.json("POST", url, data=lambda: self._form(url))
        self._token, self._renew_at = reply["access_token"], time.monotonic() + float(reply.get("expires_in", 300)) / 2

    def _form(self, url: str) -> dict[str, str]:
        """A server refuses an assertion whose `jti` it has seen, so each try has its own."""
        claims = {"iss": self._id, "sub": self._id, "aud": url, "exp": int(time.time()) + SECONDS_VALID}
        signed = jwt.encode(claims | {"jti": str(uuid4())}, self._key, self._algorithm, {"kid": self._key_id})
        form = {"grant_type": "client_credentials", "scope": self._job.options.scope}
        return form | {"client_assertion_type": ASSERTION, "client_assertion": signed}


def _algorithm_for(key: Any) -> str:
    if isinstance(key, RSAPrivateKey):
        return "RS384"
    if isinstance(getattr(key, "curve", None), SECP384R1):
        return "ES384"
    raise UsageError("SMART takes an RSA key or one on the curve P-384, and that of 'fetch.key_file' is neither.")


def _private_key(job: Job) -> tuple[Any, str]:
    """Returns the private key and its id. The file is PEM, a JWK, or a set of those."""
    text = job.path("key_file").read_bytes()
    try:
        if not text.lstrip().startswith(b"{"):
            return load_pem_private_key(text, None), job.needed("key_id")
        given = json.loads(text)
        key = next(key for key in given.get("keys", [given]) if "d" in key)
        return jwt.PyJWK(key).key, key.get("kid") or job.needed("key_id")
    except (ValueError, TypeError, StopIteration, jwt.PyJWTError):
        raise UsageError("The file of 'fetch.key_file' is no private key in PEM or JWK without a password.") from None
