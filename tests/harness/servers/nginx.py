"""nginx with TLS in front of a console, set up as the manual says."""

import os
import re
import shutil
import socket

from tests.harness.checkout import CHECKOUT
from tests.harness.processes import require
from tests.harness.servers.server import Server

_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    {folders}
    server {{
        listen {address} ssl;
        ssl_certificate {keystore};
        ssl_certificate_key {keystore};
        {location}
    }}
}}
"""
_FOLDERS = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"


class Nginx(Server):
    def __init__(self, directory, console_port, keystore):
        super().__init__(directory)
        manual = (CHECKOUT / "docs/manual/console.md").read_text()
        [location] = re.findall(r"```nginx\n(.*?)```", manual, re.DOTALL)
        self.url = f"https://{self.address}/kafka/"
        self._config = _CONFIG.format(
            folders=" ".join(f"{name}_temp_path {name};" for name in _FOLDERS),
            address=self.address,
            keystore=keystore,
            location=location.replace(":9080/", f":{console_port}/"),
        )

    def command(self):
        found = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
        (self.directory / "nginx.conf").write_text(self._config)
        program = found or require("nginx", "nginx")
        return [program, "-p", self.directory, "-c", "nginx.conf", "-e", "stderr"]

    def accepts_clients(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
