"""Back ends that make the kernel enforce a policy on a command."""

import os

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
IMPORT_PATH = os.path.dirname(PACKAGE)  # what an interpreter of ours needs on `sys.path`
