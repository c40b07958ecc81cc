"""A proxy on loopback in front of the tests' own server, which can refuse what it is told to."""

import http.client
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CUT = "cut"  # closes the connection without an answer


def page(status):
    return status, f"<html>\n<head><title>{status} Not here</title></head>\n<body>nginx</body></html>"


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.rule(self.command, self.path, body)
        if answer == CUT:
            return
        if answer:
            status, content, content_type = answer[0], answer[1].encode(), "text/html"
        else:
            connection = http.client.HTTPConnection("127.0.0.1", self.server.target)
            connection.request(self.command, self.path, body or None, dict(self.headers))
            with connection.getresponse() as reply:
                status, content, content_type = (
                    reply.status,
                    reply.read(),
                    reply.getheader("Content-Type", ""),
                )
            connection.close()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    """`rule(method, path, body)` returns a status with a text, CUT, or nothing to pass the request on."""

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.uri = target, f"http://127.0.0.1:{self.server_port}"
        self.open()

    def open(self):
        self.rule = lambda *_: None

    def refuse(self, answer, method="", part=""):
        """Gives that answer where the method fits, and the path or the body holds `part`."""

        def rule(asked, path, body):
            return (
                method in ("", asked)
                and (part in path or (asked == "POST" and part.encode() in body))
                and answer
            )

        self.rule = rule


@contextmanager
def proxy_for(server):
    with Proxy(server.port) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
