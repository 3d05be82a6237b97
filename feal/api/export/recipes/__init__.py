"""Programs that prepare an exported model's input without feal. The model card prints them.

They repeat `feal.data` on purpose, and tests hold them to `feal predict`. `about` is the file's metadata.
"""
