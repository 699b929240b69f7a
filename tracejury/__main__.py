"""Entry point of the `tracejury` command."""

import gc
import importlib
import sys
from pathlib import Path

_OUR_OTHER_PACKAGES = ("ingest", "alerts", "samplers", "scorers")


def main() -> None:
    if sys.platform == "win32":
        sys.exit("tracejury runs on Linux and macOS. On Windows, use WSL or a container.")
    # Modules and open sessions are millions of live objects, so each collection of an older generation is a long pause.
    gc.set_threshold(1000, 1000, 100)
    _import_our_packages()
    from tracejury.cli import run

    run()


def _import_our_packages() -> None:
    """Import tracejury's top-level packages first, since a user's own `scorers.py` may shadow them on the path.

    User code runs in another process, where the user's modules come first.
    """
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    for name in _OUR_OTHER_PACKAGES:
        importlib.import_module(name)
    del sys.path[0]


if __name__ == "__main__":
    main()
