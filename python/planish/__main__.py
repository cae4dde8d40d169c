"""Starts the `planish` tool, which a wheel holds beside the library."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the tool would inherit that.
    os.execv(Path(__file__).parent / "bin/planish", ["planish", *sys.argv[1:]])


if __name__ == "__main__":
    main()
