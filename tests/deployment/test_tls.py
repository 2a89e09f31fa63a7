"""The TLS settings in docs/deployment.md."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from costbook.cli.local.nats import Nats
from costbook.cli.local.postgres import Postgres
from costbook.sdk import AsyncClient, UnavailableError
from tests.support.ports import free_port
from tests.support.servers import running
from tests.support.stack import Stack


def self_signed(folder, name):
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    options = "req -x509 -newkey rsa:2048 -nodes -days 1 -addext subjectAltName=IP:127.0.0.1"
    files = ["-subj", f"/CN={name}", "-out", certificate, "-keyout", key]
    subprocess.run(["openssl", *options.split(), *files], check=True, capture_output=True)
    return str(certificate), str(key)


@pytest.fixture
def tls_stack(private_folder, monkeypatch):
    certificate, key = self_signed(private_folder, "server")
    client_certificate, client_key = self_signed(private_folder, "client")
    nats = Nats(private_folder, free_port(), "w", "s")
    nats.config += f"""
        tls {{
          cert_file: "{certificate}"
          key_file: "{key}"
          ca_file: "{client_certificate}"
          verify: true
        }}"""
    nats.worker_url = nats.worker_url.replace("nats://", "tls://")
    nats.service_url = nats.service_url.replace("nats://", "tls://")
    monkeypatch.setenv("COSTBOOK_NATS_CA_FILE", certificate)
    monkeypatch.setenv("COSTBOOK_NATS_CERT_FILE", client_certificate)
    monkeypatch.setenv("COSTBOOK_NATS_KEY_FILE", client_key)

    postgres = Postgres(private_folder, free_port(), "p", {"fsync": "off"})
    with running(nats), running(postgres):
        postgres.stop()
        data = private_folder / "postgres/data"
        for file in (certificate, key):
            os.chown(shutil.copy(file, data), data.stat().st_uid, -1)
        Path(data, "postgresql.auto.conf").write_text("ssl = on\n")
        Path(data, "pg_hba.conf").write_text("hostssl all all 127.0.0.1/32 scram-sha-256\n")
        postgres.start()
        url = f"{postgres.url()}?sslmode=verify-full&sslrootcert={certificate}"
        stack = Stack(private_folder, url, nats)
        yield stack
        stack.close()


async def test_everything_works_over_tls_and_a_strange_server_is_refused(tls_stack, monkeypatch):
    tls_stack.cli("migrate")
    tls_stack.start("ledger")
    tls_stack.start("enforcer")

    async with AsyncClient(tls_stack.nats_url) as book:
        async with book.run() as run, run.call(service="ocr", max_usd=1) as call:
            call.record(cost_usd=1)
        await book.flush(timeout=30)
    assert tls_stack.sql("SELECT cost_usd FROM finance.usage") == [(1,)]

    monkeypatch.setenv("COSTBOOK_NATS_CA_FILE", os.environ["COSTBOOK_NATS_CERT_FILE"])
    with pytest.raises(UnavailableError, match="certificate"):
        async with AsyncClient(tls_stack.nats_url, timeout_seconds=1) as book:
            await book.check()
