"""The Flower engine has one ServerApp and one ClientApp, for simulations on Ray and for real centres.

`server` runs the cycles, and reaches the sites through a `transport`. `client` answers for them, within what
a real centre's `node` configuration allows. `wire` packs the messages between the two. `simulation` starts
Flower for `--engine flower`, and `deployment` for `feal centre`.
"""
