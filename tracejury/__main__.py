"""This is the entry point of the `tracejury` command."""

import gc
import importlib
import sys
from pathlib import Path

_OUR_OTHER_PACKAGES = ("ingest", "alerts", "samplers", "scorers")


def main() -> None:
    # Modules and open sessions are millions of objects that are no garbage. Young ones are quick to walk, as they are
    # still in the processor's cache, but each collection of older ones is a pause.
    gc.set_threshold(1000, 1000, 100)
    _import_our_packages()
    from tracejury.cli import run

    run()


def _import_our_packages() -> None:
    """Their names are common, and a user's own `scorers.py` may come earlier on the path.

    The user's code runs in another process, where theirs comes first.
    """
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    for name in _OUR_OTHER_PACKAGES:
        importlib.import_module(name)
    del sys.path[0]


if __name__ == "__main__":
    main()
