"""Runs `costbook ...` in a real process, forked from one that has already paid for the imports."""

import functools
import importlib.util
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading

from costbook.cli.local.child import answers_ok, wait_for

_PRELOADED_PACKAGES = ("cli.commands", "service", "ledger", "enforcer", "api", "gateway")
# Each child runs its parent's main script again, which imports pytest.
_PRELOADED_MODULES = ("pytest", "costbook.cli.main", "genai_prices.data", "uvloop")


@functools.cache
def _context():
    modules = list(_PRELOADED_MODULES)
    for name in _PRELOADED_PACKAGES:
        package = importlib.util.find_spec(f"costbook.{name}")
        found = pkgutil.iter_modules(package.submodule_search_locations, f"{package.name}.")
        modules += [module.name for module in found]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(modules)
    return context


def _run(arguments, env, stdin, stdout, stderr):
    from costbook.cli.main import main

    os.setsid()
    os.environ.clear()
    os.environ.update(env)
    for number, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    sys.stdin = open(stdin)  # noqa: SIM115
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.argv = ["costbook", *arguments]
    main()


def _end_with_parent():
    multiprocessing.parent_process().join()
    os._exit(1)


class Process:
    """A running `costbook` command. A service has a `url`."""

    def __init__(self, arguments, env, *, log_file, stdout=None, stdin=os.devnull, url=None):
        self.name = log_file.stem
        self.url = url
        self._log_file = log_file
        stdout = stdout or log_file
        stdout.touch()
        log_file.touch()
        self._process = _context().Process(
            target=_run, args=([str(word) for word in arguments], env, stdin, stdout, log_file)
        )
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        """None while it runs."""
        return self._process.exitcode

    def wait_until_ready(self, timeout_seconds=60):
        def settled():
            return self.returncode is not None or answers_ok(f"{self.url}/readyz")

        in_time = wait_for(settled, timeout_seconds)
        assert in_time and self.returncode is None, f"{self.name} is not ready:\n{self.log()}"

    def wait(self, timeout_seconds=60):
        self._process.join(timeout_seconds)
        assert self.returncode is not None, f"{self.name} is still running:\n{self.log()}"
        return self.returncode

    def signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.signal(signal.SIGTERM)
        return self.wait()

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()

    def log(self):
        return self._log_file.read_text(errors="replace")
