"""The same as `feal centre rehearse`."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv[1:1] = ["centre", "rehearse"]
    runpy.run_module("feal", run_name="__main__")
