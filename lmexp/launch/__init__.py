"""From Hydra's composed configs to validated jobs, and the launcher that runs them."""
