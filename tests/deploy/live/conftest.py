"""deploy/ under the real programs. `make test-deploy` runs these, and CI does not."""

import pytest

from tests.deploy.test_deploy import run


@pytest.fixture(scope="session")
def keys(tmp_path_factory):
    """`ca.pem` signs `server.crt`, for 127.0.0.1, and `cert.pem`, for a client."""
    folder = tmp_path_factory.mktemp("keys")

    def make(name, certificate, key, *more):
        new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-out", certificate, "-keyout", key, "-subj", f"/CN={name}"]
        run("openssl", *new, *files, *more, cwd=folder)

    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make("authority", "ca.pem", "ca.key", "-addext", "keyUsage=keyCertSign")
    make("stranger", "stranger.pem", "stranger.key")
    make("server", "server.crt", "server.key", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    make("client", "cert.pem", "key.pem", *signed)
    return folder
