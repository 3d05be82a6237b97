"""The Flower engine carries a run's messages, in a simulation on Ray or between real centres.

In a simulation the ServerApp in `server` runs the cycles, and reaches the sites through a `transport`. The
ClientApp in `client` answers for them, and `simulation` starts both for `--engine flower`. `deployment` is
`feal centre`, where a centre's `node` configuration says what it allows. `wire` packs the messages of both.
"""
