"""What tracking and checkpoints add to a run: with the embedded store, and a server that answers 100 ms late.

python -m benchmarks.tracking [--backbone resnet10t] [--size 64] [--epochs 12] [--rounds 2]
"""

import argparse
import asyncio
import os
import tempfile
import threading
from pathlib import Path
from statistics import mean
from unittest.mock import patch

from benchmarks.training.__main__ import measure, write_images
from tests.servers import free_port, mlflow_server

DELAY_SECONDS = 0.1


async def relay_late(port: int, server_port: int) -> None:
    async def connect(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        async def relay(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
            while chunk := await source.read(1 << 20):
                if chunk.startswith(b"HTTP/1."):
                    await asyncio.sleep(DELAY_SECONDS)
                target.write(chunk)
                await target.drain()
            target.close()

        from_server, to_server = await asyncio.open_connection("127.0.0.1", server_port)
        await asyncio.gather(
            relay(from_client, to_server), relay(from_server, to_client), return_exceptions=True
        )

    await (await asyncio.start_server(connect, "127.0.0.1", port)).serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="resnet10t")
    for name, default in (("size", 64), ("epochs", 12), ("rounds", 2), ("images", 1528)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, mlflow_server(Path(folder, "server")) as server:
        images, port = write_images(Path(folder), options.images), free_port()
        threading.Thread(target=asyncio.run, args=(relay_late(port, server.port),), daemon=True).start()
        stores = {"untracked": "", "embedded store": "", "late server": f"http://127.0.0.1:{port}"}
        results: dict[str, list[dict[str, float]]] = {name: [] for name in stores}
        for _ in range(options.rounds):
            for name, uri in stores.items():
                contender, size = name if name == "untracked" else "product", f"model.size={options.size}"
                with patch.dict(os.environ, MLFLOW_TRACKING_URI=uri):
                    results[name].append(measure(contender, images, options.backbone, options.epochs, [size]))
    epoch = {name: mean(run["epoch"] for run in runs) for name, runs in results.items()}
    fixed = {
        name: mean(run["total"] for run in runs) - options.epochs * epoch[name]
        for name, runs in results.items()
    }
    for name, runs in results.items():
        each = ", ".join(f"{run['epoch']:.2f}" for run in runs)
        share, seconds = epoch[name] / epoch["untracked"] - 1, fixed[name] - fixed["untracked"]
        added = f"{share:+.1%} an epoch, {seconds:+.1f} s a run"
        print(f"{name:16}{each} s an epoch; {added}")


if __name__ == "__main__":
    main()
