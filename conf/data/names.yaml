# The bundled list: US first names of 2017. Set `path` to use your own.
path: null
url: null
sha256: null
encoding: utf-8
lowercase: true
column: null
delimiter: auto
skip_rows: 0
split: random
split_seed: 42
folds: 1
fraction: 1.0
