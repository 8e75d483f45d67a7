# Tiny Shakespeare, from Andrej Karpathy's char-rnn (MIT), with nanoGPT's split. It has no test part.
defaults:
  - names
  - _self_

kind: text
train_size: 0.9
val_size: 0.1
url: https://raw.githubusercontent.com/karpathy/char-rnn/6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/input.txt
sha256: 86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed
