"""Gains, their bounds and the rules that read them. Numbers go in, and numbers come out."""

from lmexp.stats.candidates import Candidate, Evidence, without
from lmexp.stats.estimator import Estimate
from lmexp.stats.metric import Band, Gain, Metric
from lmexp.stats.ranking import Ranking
from lmexp.stats.rates import best_of
