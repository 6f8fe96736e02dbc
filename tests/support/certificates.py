"""Certificates for servers on loopback."""

import subprocess


def make_certificate(folder, names="IP:127.0.0.1"):
    """Writes certificate.pem, which signs itself, and key.pem."""
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    make += f" -subj /CN=test -addext subjectAltName={names} -keyout key.pem -out certificate.pem"
    subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    return folder / "certificate.pem"
