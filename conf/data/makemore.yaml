# The list of Andrej Karpathy's makemore (MIT; US names of 2018), which published figures use.
defaults:
  - names
  - _self_

url: https://raw.githubusercontent.com/karpathy/makemore/988aa59e4d8fefa526d06f3b453ad116258398d4/names.txt
sha256: 0a30b5557f192f32ab962680889aac5f6fda0f4cecf40a6d0b5694f58ea8cc4d
