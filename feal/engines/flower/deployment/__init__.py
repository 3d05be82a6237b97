"""`feal centre` runs a study across real centres.

At the server, `superlink` stays resident and runs the studies that `orders` leaves in its folder, for the
centres in its `registry`. At a centre, `resident` serves what `approvals` allows, and notes each reply in
`log`. The two sides speak `protocol`, over Flower's Fleet API. Only `fleet` uses Flower's internals.
"""
