"""Gains, their bounds and the rules that read them. Numbers in, numbers out."""

from lmexp.stats.estimator import Band, Estimate, Gain
from lmexp.stats.recommendation import Candidate, Evidence, Ranking, best_of, without
