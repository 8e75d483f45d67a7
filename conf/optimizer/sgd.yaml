# @package _global_
optimizer: sgd
lr: 0.1
weight_decay: 0.0
