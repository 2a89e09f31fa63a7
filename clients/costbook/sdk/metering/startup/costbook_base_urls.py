"""The base URLs that `costbook run` points at its gateway, as a Python process is to see them.

Python is metered from within, so it gets the addresses that it would have had alone. The programs
that it starts get the gateway's. This runs as Python starts, so it imports next to nothing.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import Any

# On a request to the gateway that has been held already, and will be booked by its sender.
METERED_HEADER = "x-costbook-metered"
GATEWAY_HOST = "127.0.0.1"
_PREFIX = "COSTBOOK_REDIRECTED_"


def redirect(name: str, gateway: str, upstream: str, earlier: str) -> "dict[str, str]":
    """The variables that point `name` at the gateway, and keep what it was."""
    return {name: gateway, _PREFIX + name: f"{gateway} {upstream} {earlier}"}


def _redirected(variables: "Mapping[str, str]") -> "Iterator[tuple[str, str, str, str]]":
    for key in list(variables):
        if isinstance(key, str) and key.startswith(_PREFIX):
            gateway, _, rest = variables[key].partition(" ")
            upstream, _, earlier = rest.partition(" ")
            yield key[len(_PREFIX) :], gateway, upstream, earlier


def earlier_values(variables: "Mapping[str, str]") -> "dict[str, str]":
    """For each variable that still points at the gateway. It is empty for one that was not set."""
    return {
        name: earlier
        for name, gateway, _, earlier in _redirected(variables)
        if variables.get(name) == gateway
    }


def behind_gateway(url: str) -> "str | None":
    """Where the gateway sends a request for this URL, if it is the gateway's."""
    if url.startswith(f"http://{GATEWAY_HOST}:"):
        for _, gateway, upstream, _ in _redirected(os.environ):
            if url.startswith(gateway):
                return upstream + url[len(gateway) :]
    return None


def restore() -> None:
    """Changes only `os.environ`, and not the process's own variables, which children inherit."""
    for name, earlier in earlier_values(os.environ).items():
        gateway = os.environ.pop(name)
        if earlier:
            os.environ[name] = earlier
        os.putenv(name, gateway)
    for name in ("execve", "posix_spawn", "posix_spawnp"):
        if hasattr(os, name):
            setattr(os, name, _redirecting(getattr(os, name), 2))
    sys.meta_path.insert(0, _WrapOnImport())
    for name, wrap in _WRAPPERS.items():
        if name in sys.modules:
            wrap(sys.modules[name])


def _for_child(variables: "Mapping[str, str] | None") -> "Mapping[str, str] | None":
    """An address that the program has chosen itself is left as it is."""
    if variables is None:
        return None
    changed = {
        name: gateway
        for name, gateway, _, earlier in _redirected(variables)
        if variables.get(name, "") == earlier
    }
    return {**variables, **changed}


def _redirecting(start: "Any", position: int) -> "Any":
    """`position` is that of `env` among the function's arguments."""

    def redirected(*arguments: "Any", **options: "Any") -> "Any":
        if "env" in options:
            options["env"] = _for_child(options["env"])
        elif len(arguments) > position:
            variables = _for_child(arguments[position])
            arguments = (*arguments[:position], variables, *arguments[position + 1 :])
        return start(*arguments, **options)

    redirected.__wrapped__ = start  # type: ignore[attr-defined]
    return redirected


def _wrap_subprocess(module: "Any") -> None:
    module.Popen.__init__ = _redirecting(module.Popen.__init__, 11)


def _wrap_asyncio(module: "Any") -> None:
    """uvloop starts processes without `subprocess`."""

    def awaiting(start: "Any") -> "Any":
        async def started(*arguments: "Any", **options: "Any") -> "Any":
            return await start(*arguments, **options)

        return started

    for name in ("create_subprocess_exec", "create_subprocess_shell"):
        setattr(module, name, awaiting(_redirecting(getattr(module, name), sys.maxsize)))


_WRAPPERS: "dict[str, Callable[[Any], None]]" = {
    "subprocess": _wrap_subprocess,
    "asyncio.subprocess": _wrap_asyncio,
}


class _WrapOnImport:
    """Importing these modules at once would slow every start, and come before gevent's patches."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _WRAPPERS:
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec is not None:
            execute = spec.loader.exec_module

            def execute_and_wrap(module: "Any") -> None:
                execute(module)
                if module.__name__ == name:  # an archive has one loader for all its modules
                    _WRAPPERS[name](module)

            spec.loader.exec_module = execute_and_wrap
        return spec
