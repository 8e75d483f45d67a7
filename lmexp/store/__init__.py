"""The record of every run and sweep, and its formats."""

from lmexp.store.folder import HISTORY, WEIGHTS, WORDS, Damaged, Folder, Store
from lmexp.store.records import Challenge, Run, Series, Stage, Sweep, SweepKind, Tracking
