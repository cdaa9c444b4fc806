"""The package's one exception and one warning."""


class UnsupportedModelError(ValueError):
    """No trustworthy posterior can be given for this model.

    Attributes
    ----------
    variable : str
        Name of the model variable that causes the trouble.
    """

    def __init__(self, variable: str, problem: str) -> None:
        # Both go into `args`, so that the error can be pickled back from a worker.
        super().__init__(variable, problem)
        self.variable = str(variable)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.variable!r} {self.problem}"


class ReliabilityWarning(UserWarning):
    """The answer is sound, but needs a caveat. At most one is issued per fit."""
