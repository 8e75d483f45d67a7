# @package _global_
schedule: step
warmup: 0.0
