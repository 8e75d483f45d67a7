"""A stored sweep as evidence for stats/. Nothing here trains or words an answer."""

from lmexp.studies.answers import Answer, answer
from lmexp.studies.study import FRACTION, Study, trained
