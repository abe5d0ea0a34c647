"""Serve a `[deployment]` folder with transformers alone, and reload it on Headwater's notice.

    python server.py deployment/champion 8000

Set `deployment.webhook = "http://127.0.0.1:8000/reload"`, and post `{"messages": [...]}` to
`/chat`. It asks for no key, so it listens on loopback only.
"""

import json
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock

from transformers import pipeline


class Champion:
    def __init__(self, link):
        self.link, self.loaded, self._reloading = link, None, Lock()
        self.reload()

    def reload(self):
        """Load what the link leads to now. The old model answers until the new one is ready."""
        with self._reloading:
            folder = self.link.resolve()  # once, so that every file is of one version
            if not folder.exists():
                self.loaded = None
                return
            version = json.loads((folder / "headwater.json").read_text())["version"]
            self.loaded = version, pipeline("text-generation", str(folder))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/reload":
            self.answer(HTTPStatus.ACCEPTED, {})  # first, since a notice waits only ten seconds
            champion.reload()
        elif loaded := champion.loaded:
            version, generate = loaded
            limit = request.get("max_tokens", 256)
            [result] = generate(request["messages"], max_new_tokens=limit, do_sample=False)
            self.answer(HTTPStatus.OK, {"model": version, "message": result["generated_text"][-1]})
        else:
            self.answer(HTTPStatus.SERVICE_UNAVAILABLE, {"error": "There is no champion."})

    def answer(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    champion = Champion(Path(sys.argv[1]))
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
