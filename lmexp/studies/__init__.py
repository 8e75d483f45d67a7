"""A stored sweep as evidence for stats/. Nothing here trains or words an answer."""

from lmexp.studies.study import FRACTION, Answer, Study, answer, trained
from lmexp.studies.table import Table
