# @package _global_
schedule: linear
warmup: 0.05
