# `signal` without its enums, whose import is too slow for the start-up path.
from signal import *  # noqa: F403
