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
from pipeline.text import printable
from pipeline.threads import in_daemon_thread

_KDC_WAIT_SECONDS = 5
_logins: dict["KerberosConfig", threading.Lock] = {}


class KerberosError(Exception):
    """No ticket could be had. The message names the cause and the cure."""


class KerberosConfig(Settings, frozen=True, kw_only=True):
    keytab: Path | None = None
    principal: str | None = None  # default: the keytab's first, or the cache's own
    cache: str | None = None  # default: the system's, as `klist` shows it
    service: str | None = None  # the first part of the servers' principals; default: the usual one for the system

    def __post_init__(self) -> None:
        if importlib.util.find_spec("gssapi") is None:
            raise ConfigError("", "needs the package gssapi; install clustertap with its extra, clustertap[kerberos]")
        if self.keytab and self.cache:
            raise ConfigError("cache", "cannot be used with keytab, whose tickets are kept in memory")
        if self.keytab and not (self.keytab.is_file() and os.access(self.keytab, os.R_OK)):
            raise ConfigError("keytab", f"cannot read {self.keytab}")

    async def negotiate(self, host: str) -> str:
        """The value of an HTTP `Authorization` header for that host, or `KerberosError`."""

        def first_token() -> bytes:
            with self.login(self.service or "HTTP", host, mechanism="1.3.6.1.5.5.2") as context:  # SPNEGO
                return bytes(context.step())

        return f"Negotiate {base64.b64encode(await in_daemon_thread(first_token)).decode()}"

    @contextmanager
    def login(self, service: str, host: str, *, mechanism: str = "1.2.840.113554.1.2.2") -> Iterator[Any]:
        """A GSSAPI context with which to log in to a server. This and the context's steps block on the KDC."""
        try:
            import gssapi
        except ImportError as error:  # its system library is missing
            raise KerberosError(f"cannot load gssapi: {error}") from None
        # One at a time, so that threads do not pile up behind a KDC that does not answer.
        lock = _logins.setdefault(self, threading.Lock())
        if not lock.acquire(timeout=_KDC_WAIT_SECONDS):
            raise KerberosError("Kerberos: the KDC does not answer")
        try:
            own_name = gssapi.Name(self.principal, gssapi.NameType.kerberos_principal) if self.principal else None
            yield gssapi.SecurityContext(
                name=gssapi.Name(f"{service}@{host}", gssapi.NameType.hostbased_service),
                creds=gssapi.Credentials(name=own_name, usage="initiate", store=self._store() or None),
                mech=gssapi.OID.from_int_seq(mechanism),
                usage="initiate",
            )
        except gssapi.exceptions.GSSError as error:
            cause = printable(" ".join(error.get_all_statuses(error.min_code or error.maj_code, not error.min_code)))
            raise KerberosError(f"Kerberos: {cause}; {self._cure(cause, service, host)}") from None
        finally:
            lock.release()

    def _store(self) -> dict[str, str]:
        if not self.keytab:
            return {"ccache": self.cache} if self.cache else {}
        identity = hashlib.sha256(os.fsencode(f"{self.keytab}\n{self.principal}")).hexdigest()[:16]
        return {"client_keytab": str(self.keytab), "ccache": f"MEMORY:clustertap-{identity}"}

    def _cure(self, cause: str, service: str, host: str) -> str:
        if cause.startswith("Server "):
            return f"the KDC must know {service}/{host}; check kerberos.service, and use the server's full name"
        if "KDC" in cause:
            return "check the KDC, and krb5.conf"
        return "check kerberos.keytab and kerberos.principal" if self.keytab else "run kinit, or set kerberos.keytab"
