"""From Hydra's overrides to validated jobs, and the launcher and sweeper that run them."""
