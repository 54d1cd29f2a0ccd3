"""python -m gpu [RESULTS_FILE], on any Python from 3.11 on."""

import importlib
import sys

from gpu import bare

bare.import_plain_types_only()
sys.exit(importlib.import_module("gpu.checks").main(*sys.argv[1:]))
