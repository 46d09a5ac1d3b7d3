"""`python -m ringfence` is the `ringfence` command."""

import os
import sys

# `-m` puts the current folder first on the path, and a command may have left modules there.
if not sys.flags.safe_path and sys.path[0] == os.getcwd():
    del sys.path[0]

from ringfence.cli.main import script

script()
