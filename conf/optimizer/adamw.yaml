# @package _global_
optimizer: adamw
lr: 0.003
weight_decay: 0.0
