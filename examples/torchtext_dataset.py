"""torchtext 0.18's SQuAD 1, unchanged, on feedline: downloaded from a local server, cached, parsed and loaded.

torchtext imports `torchdata`, which `compat/torchdata` provides. Its dataset chains torchdata's pipes with one of its
own that is built on torch's class. `make install` puts it in `.venv-torchtext`.
"""

import hashlib
import importlib
import json
import sys
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import ModuleType

import feedline as fl

TORCHTEXT = Path(__file__).parent.parent / ".venv-torchtext" / "torchtext"


def import_dataset(name):
    """Past the packages' `__init__` files, which load a library that was compiled for torch 2.3."""
    for package in ("torchtext", "torchtext.data", "torchtext.datasets"):
        sys.modules[package] = module = ModuleType(package)
        module.__path__ = [str(TORCHTEXT.joinpath(*package.split(".")[1:]))]
    sys.modules["torchtext"]._CACHE_DIR = tempfile.gettempdir()
    return importlib.import_module(f"torchtext.datasets.{name}")


def main(folder):
    questions = [
        {"question": f"What is {n} + 1?", "answers": [{"text": str(n + 1), "answer_start": 0}]} for n in range(50)
    ]
    data = json.dumps({"data": [{"paragraphs": [{"context": "Sums.", "qas": questions}]}]}).encode()
    (folder / "dev.json").write_bytes(data)
    squad = import_dataset("squad1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        squad.URL["dev"] = f"http://127.0.0.1:{server.server_port}/dev.json"
        squad.MD5["dev"] = hashlib.md5(data).hexdigest()
        pipe = squad.SQuAD1(root=str(folder / "cache"), split="dev")
        downloaded = list(pipe)
        server.shutdown()
    print(f"{len(downloaded)} questions; the first is {downloaded[0][1]!r}")
    with fl.Loader(pipe, workers=2) as loader:
        assert list(iter(loader)) == downloaded
    print("With the server gone, two workers read the same from the cache")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
