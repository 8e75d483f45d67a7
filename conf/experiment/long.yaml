# @package _global_
# The default model, trained ten times as long.
steps: 200000
