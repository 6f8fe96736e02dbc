"""nginx ending TLS before the API, with the very `location` block that the manual gives."""

import re
import signal
import socket
from pathlib import Path

from tests.support.certificates import make_certificate
from tests.support.servers import Server

MANUAL = Path(__file__).parents[2] / "docs" / "admin.md"
CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off; {temporary}
    server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate certificate.pem; ssl_certificate_key key.pem;
        {location}
    }}
}}
"""


class Proxy(Server):
    hurry = signal.SIGTERM

    def __init__(self, upstream):
        super().__init__()
        self.url, self.certificate = f"https://127.0.0.1:{self.port}", make_certificate(self.folder)
        block = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        text = CONFIGURATION.format(
            port=self.port,
            location=block.replace("http://127.0.0.1:8000", upstream),
            temporary=" ".join(f"{kind}_temp_path {kind};" for kind in kinds),
        )
        (self.folder / "nginx.conf").write_text(text)

    def command(self):
        return ["nginx", "-e", "stderr", "-p", self.folder, "-c", "nginx.conf"]

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
