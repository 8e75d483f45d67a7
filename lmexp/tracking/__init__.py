"""The wandb mirror of the store. Only this package imports wandb.

A sweep tells its `Mirror` what happens. The mirror sends orders over a `Connection` to `client.py`,
which runs wandb in a process of its own and notes in the `Ledger` what the server has.
"""
