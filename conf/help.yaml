# What --help says above the settings.
grid: |
  Train the character-level MLP language model, once or over a sweep.

  Examples:
    python -m lmexp.train                                      one run
    python -m lmexp.train -m block_size=2,3,5,8 settle=true    go on until the answer is settled
    python -m lmexp.train -m +sweep=context                    a sweep from a file
    python -m lmexp.train -m model=mlp,lstm optimizer=adamw    compare families, or ./models/NAME.py
    python -m lmexp.train task=lr_find                         find a learning rate
    python -m lmexp.challenge model=mine                       is it better than the best so far?
    python -m lmexp.tune data.path=towns.txt                   a good model for your own words

  Your own script can take the place of a model. `--help -- COMMAND` says how:
    python -m lmexp.train -m width=64,128 metric=val_loss -- python train.py --width {width} --seed {seed}
tune: |
  Find a good model for a word list, within `budget` seconds. A setting that you give is held fixed,
  and a list or a range replaces the one in conf/tune.yaml.

  Examples:
    python -m lmexp.tune data.path=towns.txt budget=60
    python -m lmexp.tune n_layers=1 activation=relu,gelu 'n_hidden=range(32,257)'
    python -m lmexp.tune model=lstm 'lr=tag(log,interval(0.001,0.03))'
challenge: |
  Set the settings and files, as they are now, against the champion of the series `name`, each at its
  own best rate. The exit code is 0 if they become the champion, 3 if they do not, 1 if they fail,
  and 4 if the budget ran out first. The same command then goes on.

  Examples:
    python -m lmexp.challenge steps=2000                    the first becomes the champion
    python -m lmexp.challenge steps=2000 model=residual     run it again after each edit
    python -m lmexp.challenge steps=2000 model=residual note="GELU for tanh" revert=true timeout=300
    lmexp challenges                                        the history of the series
    python -m lmexp.challenge metric=val_loss -- python train.py --seed {seed} --lr {lr=3e-4}
script: |
  Whatever follows -- takes the place of a model. It runs with no shell, in a copy of your files.

    {NAME}, {NAME=DEFAULT}   a setting, given and swept as NAME=...
    {seed}                   chosen by lmexp, and also in LMEXP_SEED
    {lr=START}               found for each side, from START; a typed lr= is held
    {out}                    an empty folder that is this run's alone

  Examples:
    python -m lmexp.challenge metric=val_loss -- python train.py --seed {seed} --lr {lr=3e-4}
    python -m lmexp.train -m width=64,128,256 settle=true metric=val_loss -- python train.py --width {width} --lr {lr=0.01} --seed {seed}
