"""A real MIT Kerberos KDC.

    def test_kerberos(kdc, tmp_path, program):
        with Yarn(tmp_path, kdc=kdc, ha=False, node=False, timeline=False) as yarn:
            keytab = kdc.keytab("poller")  # makes the principal poller@REALM
            program("run", ..., env=kdc.env)  # with no ticket
            program("run", ..., env=kdc.kinit("poller"))  # with a ticket cache

It needs Debian's krb5-kdc, krb5-admin-server, krb5-user and libkrb5-dev, and then
`uv run --extra kerberos --group kerberos-tests pytest`.
"""

import itertools
import warnings
from pathlib import Path

from tests.servers.base import START_SECONDS, Server
from tests.support.ports import free_port, is_listening
from tests.support.process import Process, run
from tests.support.requirements import requires


class Kdc(Server):
    realm = "CLUSTERTAP.TEST"

    def __init__(self, directory):
        requires(modules=["k5test", "gssapi"], hint="uv run --extra kerberos --group kerberos-tests pytest")
        requires("krb5kdc", "kdb5_util", "kadmin.local", "kinit", hint="krb5-kdc, krb5-admin-server, krb5-user")
        with warnings.catch_warnings(action="ignore"):  # its source has invalid escape sequences
            import k5test

        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.process = None
        self.port = free_port()
        self._caches = (self.directory / f"tickets-{number}" for number in itertools.count())
        address = f"127.0.0.1:{self.port}"
        defaults = dict.fromkeys(("dns_canonicalize_hostname", "dns_lookup_realm", "rdns"), "false")
        self._realm = k5test.K5Realm(
            realm=self.realm,
            krb5_conf={
                "libdefaults": defaults | {"qualify_shortname": '""'},
                "realms": {"$realm": {"kdc": address, "admin_server": None, "kpasswd_server": None}},
                "domain_realm": {"localhost": "$realm"},
            },
            kdc_conf={
                "realms": {"$realm": {"kdc_listen": address, "kdc_tcp_listen": address}},
                "logging": {"kdc": "STDERR"},
            },
            create_user=False,
            create_host=False,
            get_creds=False,
            start_kdc=False,
        )
        self.config_file = self._realm.env["KRB5_CONFIG"]
        self.java_option = f"-Djava.security.krb5.conf={self.config_file}"
        # For a client that knows the realm, and has neither a ticket nor a keytab.
        self.env = {
            "KRB5_CONFIG": self.config_file,
            "KRB5CCNAME": f"FILE:{next(self._caches)}",
            "KRB5_CLIENT_KTNAME": str(self.directory / "no-keytab"),
        }

    def start(self):
        self.process = Process(["krb5kdc", "-n"], self.directory / "kdc.log", env=self._realm.env)
        self.process.wait_until(lambda: is_listening(self.port), START_SECONDS, "the KDC to start")

    def kill(self):
        self.process.kill()

    def close(self):
        if self.process:
            self.kill()
        self._realm.stop()

    def keytab(self, name, *, max_life=None):
        """The keytab of a principal, which is made on first use. `max_life` caps its tickets, in seconds."""
        path = self.directory / f"{name.replace('/', '_')}.keytab"
        if not path.exists():
            self.admin("addprinc", "-randkey", name)
            self.admin("ktadd", "-k", path, name)
        if max_life:
            self.admin("modprinc", "-maxlife", f"{max_life} seconds", name)
        return path

    def kinit(self, name):
        """Logs a principal in to a new ticket cache, and returns the environment of a client that uses it."""
        env = self.env | {"KRB5CCNAME": f"FILE:{next(self._caches)}"}
        run(["kinit", "-k", "-t", self.keytab(name), name], env=env)
        return env

    def admin(self, *args):
        """Any `kadmin.local` command."""
        return run(["kadmin.local", *args], env=self._realm.env)
