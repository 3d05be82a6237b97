"""The same as `feal centre superlink` and `feal centre node`."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv[1:1] = ["centre"]
    runpy.run_module("feal", run_name="__main__")
