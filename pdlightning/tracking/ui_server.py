"""MLflow's server for `ui`, in one process. Run as: python -m pdlightning.tracking.ui_server PORT

It ends when its standard input closes, and so with the process that started it.
"""

import os
import sys
import threading
from pathlib import Path

import uvicorn
from flask import request

from pdlightning.tracking.connection import server_apps

# Only the browser holds these choices. Left to itself, it opens each experiment on the page for language
# models, and gives a quarter of the window to a chat assistant. A user's own choice stays.
_BROWSER_DEFAULTS = """<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";
</script>"""


def serve(port: int) -> None:
    """Serves the store that the environment names, on this machine only."""
    pages, app = server_apps()
    start_page = Path(pages.static_folder, "index.html").read_text(encoding="utf-8")
    start_page = start_page.replace("<head>", f"<head>{_BROWSER_DEFAULTS}")
    pages.before_request(lambda: start_page if request.path == "/" else None)
    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, log_level="warning"))

    def end_with_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        server.should_exit = server.force_exit = True

    threading.Thread(target=end_with_input, daemon=True).start()
    server.run()


if __name__ == "__main__":
    serve(int(sys.argv[1]))
