"""Federated training by gradients. `rounds.py` has the server's loop, and `trainer.py` a site's update."""
