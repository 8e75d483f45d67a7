# The Brown corpus (W. N. Francis and H. Kučera) as NLTK ships it, by the protocol of Bengio et al.
# 2003. It is for non-commercial use only.
defaults:
  - names
  - _self_

kind: text
unit: word
format: brown
min_count: 4
train_size: 800000
val_size: 200000
url: https://raw.githubusercontent.com/nltk/nltk_data/5db857e6f7df11eabb5e5665836db9ec8df07e28/packages/corpora/brown.zip
sha256: 9b275f9b3b95d7bd66ccfb7cd259f445a13bbe5d1f4107aba09fd3e8364bafa6
