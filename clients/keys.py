"""The same as `feal centre keys`."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv[1:1] = ["centre", "keys"]
    runpy.run_module("feal", run_name="__main__")
