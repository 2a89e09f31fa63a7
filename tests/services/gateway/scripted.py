"""An upstream that answers as a test tells it to, for what the stand-in provider never does."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        with contextlib.suppress(ConnectionError):
            self.server.answer(self)

    def begin(self, status, content_type, **headers):
        self.send_response(status)
        for name, value in ({"content-type": content_type} | headers).items():
            self.send_header(name, value)
        self.end_headers()


@contextlib.contextmanager
def scripted(answer):
    """Gives its URL. `answer` is called with each request's handler."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
