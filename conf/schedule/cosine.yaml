# @package _global_
schedule: cosine
warmup: 0.05
