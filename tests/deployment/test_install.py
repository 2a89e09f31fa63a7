"""Installed outside the checkout, `costbook demo` runs."""

import os
import shutil
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support.servers import ROOT

pytestmark = pytest.mark.timeout(600)  # the first run downloads the dependencies


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """The files that the Dockerfile is given, as they are now."""
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    folder = tmp_path / "source"
    folder.mkdir()
    for name in [line[1:] for line in lines if line.startswith("!")]:
        if (ROOT / name).is_dir():
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, folder / name, ignore=ignored)
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def wheel(source):
    run(find_uv_bin(), "build", "--python", sys.executable, cwd=source)
    [built] = source.glob("dist/*.whl")
    return built.as_uri()


def git_url(source):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", *settings, "commit", "--no-gpg-sign", "--message", "Test", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_demo_runs(package, source, tmp_path, private_folder):
    venv, uv = tmp_path / "venv", find_uv_bin()
    run(uv, "venv", "--python", sys.executable, venv)
    requirement = f"costbook[server] @ {package(source)}"
    run(uv, "pip", "install", "-p", venv, "-c", ROOT / "constraints.txt", requirement)
    shutil.rmtree(source)

    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["TMPDIR"] = str(private_folder)
    output = run(venv / "bin/costbook", "demo", cwd=tmp_path, env=env)

    assert "50 calls ran and 150 were refused. The ledger has $5.00." in output
    assert "3 open calls were cancelled" in output
    assert "3 finished and 0 were cancelled. The ledger has $0.30." in output
    assert "$ costbook verify" in output
    assert list(private_folder.iterdir()) == []
    shutil.rmtree(venv)
