"""The options of training, and the regularisation candidates that validation selects from."""

from dataclasses import dataclass
from typing import Literal, get_args

MergeMethod = Literal["moments", "average"]


@dataclass(frozen=True)
class Regularisation:
    """The hyperparameters of refinement. A model file stores them under `setting`."""

    width_padding: float  # added to every rule's width, in standard deviations of the input
    label_noise: float  # the approximate fraction of wrong labels, which bounds the influence of one row
    l2_penalty: float  # on deviation from the rules after expectation-maximisation, and from shared slopes
    shrinkage: float = 0.1  # the L2 penalty on the shared slopes themselves
    split: bool = False  # whether large rules are split in two until there are `max_rules`


# Each path runs from strong to weak regularisation. The first begins almost linear, which suits drift.
REGULARISATION_PATHS = (
    (
        Regularisation(0.5, 0.2, 10_000, shrinkage=30),
        *(Regularisation(0.5, 0.2, l2_penalty) for l2_penalty in (10_000, 100, 10)),
    ),
    tuple(Regularisation(0.2, 0.1, l2_penalty, split=True) for l2_penalty in (100, 1)),
)
# Used where there is too little data to validate.
DEFAULT_REGULARISATION = Regularisation(0.5, 0.2, 10)


@dataclass(frozen=True)
class TrainingOptions:
    """The options of training and merging. An invalid value raises ValueError."""

    max_rules: int = 16
    parts: int = 1  # the number of consecutive row ranges that are learned in parallel, then merged
    merge: MergeMethod = "moments"
    refine: bool = True
    prune: bool = True  # whether to drop refined rules that have a negligible effect
    setting: Regularisation | None = None  # None selects it by cross-validation

    def __post_init__(self) -> None:
        if self.max_rules < 1 or self.parts < 1:
            raise ValueError(f"max_rules and parts must be at least 1, not {self.max_rules} and {self.parts}")
        if self.merge not in get_args(MergeMethod):
            raise ValueError(f"merge must be 'moments' or 'average', not {self.merge!r}")


DEFAULT_OPTIONS = TrainingOptions()
