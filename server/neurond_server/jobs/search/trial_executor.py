"""The interface between a search and the processes that run its trials."""

from collections.abc import Awaitable, Callable

from neurond_models.search.scores import Score
from neurond_server.trainer.messages import SpecOverrides

# Returns the score of 1 trial, or raises its error. It accepts any number of concurrent calls, and cancelling a call
# stops its trial.
type TrialExecutor = Callable[[SpecOverrides], Awaitable[Score]]
