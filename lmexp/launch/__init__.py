"""From Hydra's composed configs to validated jobs, and the launcher that runs them."""

SWEEP_VARIABLE = "LMEXP_SWEEP"  # tells a job under another launcher which sweep it belongs to
