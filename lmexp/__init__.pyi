"""The public names. Type checkers read this file, and so does `lazy_loader`."""

from . import figures as figures
from .api import Model as Model
from .api import compare as compare
from .api import evaluate as evaluate
from .api import forecast as forecast
from .api import load_audit as load_audit
from .api import load_challenges as load_challenges
from .api import load_history as load_history
from .api import load_model as load_model
from .api import load_runs as load_runs
from .api import load_sweeps as load_sweeps
from .api import plateau as plateau
from .api import recommend as recommend
from .api import run_challenge as run_challenge
from .api import run_sweep as run_sweep
from .api import run_tune as run_tune
from .api import show as show
from .errors import LmexpError as LmexpError
