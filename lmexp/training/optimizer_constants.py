"""The constants of the built-in optimizers, which every engine shares.

The fused kernels are compiled again whenever this file changes, so it holds nothing else.
"""

SLOTS = {"sgd": (), "adamw": ("mean", "square")}  # what each optimizer keeps for a parameter
ADAM_EPS = 1e-8
CLIP_EPS = 1e-6
