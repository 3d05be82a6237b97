"""`feal annotate` serves a page on this machine, in which people label a site's queue."""
