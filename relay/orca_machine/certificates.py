"""The certificates that an HTTPS server is checked against."""

import os
import ssl

# Where Debian, Red Hat, SUSE, and Alpine and macOS keep theirs. A portable Python knows of only some.
SYSTEM_CERTIFICATES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not os.environ.keys() & {"SSL_CERT_FILE", "SSL_CERT_DIR"} and not context.get_ca_certs():
        for file in filter(os.path.isfile, SYSTEM_CERTIFICATES):
            context.load_verify_locations(file)
    return context
