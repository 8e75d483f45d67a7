# @package _global_
schedule: constant
warmup: 0.0
