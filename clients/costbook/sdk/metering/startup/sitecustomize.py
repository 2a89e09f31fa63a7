"""`costbook run` puts this folder on PYTHONPATH, so that Python runs this file at its start.

It loads Costbook only once the process imports a library that could call a model, so it uses
nothing but what Python has loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NETWORK_LIBRARIES = {"http.client", "httpx", "httpx2", "aiohttp", "grpc", "websockets"}
_MODEL_LIBRARIES = {
    *("openai", "anthropic", "google.genai", "mistralai", "cohere", "ollama", "litellm"),
    *("langchain_core", "pydantic_ai", "agents", "dspy", "llama_index", "smolagents"),
}


class _Trigger:
    has_warned = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _NETWORK_LIBRARIES and name not in _MODEL_LIBRARIES:
            return None
        from importlib.util import find_spec

        sys.meta_path.remove(self)
        if (spec := find_spec(name)) is not None and self._meter(name):
            return find_spec(name)  # again, for the hooks that are now waiting for it
        sys.meta_path.insert(0, self)
        return spec

    def _meter(self, name: str) -> bool:
        try:
            from costbook.sdk.metering.meter import meter_as_told
        except ImportError as error:
            problem = (
                f"costbook run cannot cap {name} in {sys.executable}: {error}. "
                "Install costbook in that Python's environment, or put `env -u PYTHONPATH` before "
                "the command to cap only the calls that go through the gateway."
            )
            if name in _MODEL_LIBRARIES:
                # Not an ImportError, which a program may take to mean that it is optional.
                raise SystemExit(problem) from None
            if not self.has_warned:  # many tools use HTTP and call no model
                self.has_warned = True
                print(problem, file=sys.stderr)
            return False
        meter_as_told()
        return True


def _start() -> None:
    # Without Costbook, only the gateway can cap this process.
    finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
    if any(finder.find_spec("costbook", None) for finder in finders):
        __import__("costbook_base_urls").restore()
    sys.meta_path.insert(0, trigger := _Trigger())
    for name in _NETWORK_LIBRARIES.intersection(sys.modules):  # a .pth file may have imported one
        if trigger in sys.meta_path:
            trigger.find_spec(name)
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the one that this file hides
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_start()
