"""The `kerberos` table that the YARN source and the Kafka sink share.

Credentials are acquired anew for each login, so a cache that `kinit` refills or a keytab that is rotated needs no
restart. From a keytab, the library itself gets a new ticket when the old one is half spent.
"""

import base64
import hashlib
import importlib.util
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.errors import ConfigError
from pipeline.settings import Settings
from pipeline.util.extras import install_command
from pipeline.util.text import printable
from pipeline.util.threads import in_daemon_thread

_KERBEROS = "1.2.840.113554.1.2.2"
_SPNEGO = "1.3.6.1.5.5.2"
_KDC_WAIT_SECONDS = 5
_login_locks: dict["KerberosConfig", threading.Lock] = {}


class KerberosError(Exception):
    """No Kerberos ticket could be obtained. The message names the cause and what to check."""


class KerberosConfig(Settings, frozen=True, kw_only=True):
    keytab: Path | None = None
    principal: str | None = None  # default: the keytab's first, or the cache's own
    cache: str | None = None  # default: the system's, as `klist` shows it
    service: str | None = None  # the first part of the servers' principals; default: the usual one for the system

    def __post_init__(self) -> None:
        if importlib.util.find_spec("gssapi") is None:
            missing = "needs the package gssapi; install clustertap with its extra, clustertap[kerberos]"
            raise ConfigError("", f"{missing}, or run: {install_command('kerberos')}")
        if self.keytab and self.cache:
            raise ConfigError("cache", "cannot be used with keytab, whose tickets are kept in memory")
        if self.keytab and not (self.keytab.is_file() and os.access(self.keytab, os.R_OK)):
            raise ConfigError("keytab", f"cannot read {self.keytab}")

    async def negotiate(self, host: str) -> str:
        """Return the HTTP `Authorization` header's value for that host, or raise `KerberosError`."""

        def first_token() -> bytes:
            with self.login(self.service or "HTTP", host, _SPNEGO) as (_, token):
                return token

        return f"Negotiate {base64.b64encode(await in_daemon_thread(first_token)).decode()}"

    @contextmanager
    def login(self, service: str, host: str, mechanism: str = _KERBEROS) -> Iterator[tuple[Any, bytes]]:
        """Yield a GSSAPI context and its first token, or raise `KerberosError`. This blocks on the KDC."""
        try:
            import gssapi
        except ImportError as error:  # its system library is missing
            raise KerberosError(f"cannot load gssapi: {error}") from None
        try:
            with _login_lock(self):
                name = gssapi.Name(self.principal, gssapi.NameType.kerberos_principal) if self.principal else None
                context = gssapi.SecurityContext(
                    name=gssapi.Name(f"{service}@{host}", gssapi.NameType.hostbased_service),
                    creds=gssapi.Credentials(name=name, usage="initiate", store=self._credential_store() or None),
                    mech=gssapi.OID.from_int_seq(mechanism),
                    usage="initiate",
                )
                token = context.step()
            yield context, token
        except gssapi.raw.misc.GSSError as error:
            cause = printable(" ".join(error.get_all_statuses(error.min_code or error.maj_code, not error.min_code)))
            raise KerberosError(f"Kerberos: {cause}; {self._hint(cause, service, host)}") from None

    def _credential_store(self) -> dict[bytes | str, bytes | str]:
        if not self.keytab:
            return {"ccache": self.cache} if self.cache else {}
        identity = hashlib.sha256(os.fsencode(f"{self.keytab}\n{self.principal}")).hexdigest()[:16]
        return {"client_keytab": str(self.keytab), "ccache": f"MEMORY:clustertap-{identity}"}

    def _hint(self, cause: str, service: str, host: str) -> str:
        if cause.startswith("Server "):
            return f"the KDC must know {service}/{host}; check kerberos.service, and use the server's full name"
        if "KDC" in cause:
            return "check the KDC, and krb5.conf"
        return "check kerberos.keytab and kerberos.principal" if self.keytab else "run kinit, or set kerberos.keytab"


@contextmanager
def _login_lock(config: KerberosConfig) -> Iterator[None]:
    """Allow one login at a time, so that threads do not pile up behind a KDC that does not answer."""
    lock = _login_locks.setdefault(config, threading.Lock())
    if not lock.acquire(timeout=_KDC_WAIT_SECONDS):
        raise KerberosError(f"Kerberos: the KDC has not answered for {_KDC_WAIT_SECONDS}s; check it, and krb5.conf")
    try:
        yield
    finally:
        lock.release()
