"""Other people's runs as evidence for stats/. docs/tables.md is the manual.

A file, a DataFrame or wandb's runs are read into a `Sheet`. Each column gets a `Role`, each row
an `Outcome`, and `Table` puts them together to answer a `Question`.
"""

from lmexp.tables.question import Question
from lmexp.tables.table import Table
