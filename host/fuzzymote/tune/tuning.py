"""The tuning pipeline: search for layouts, rank the finalists, and test the best against plain readings."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from fuzzymote.features.plan import Feature, Plan
from fuzzymote.learn.dataset import Dataset
from fuzzymote.tune.fitting import make_reading_features
from fuzzymote.tune.pool import FeaturePool, Layout
from fuzzymote.tune.problem import OrderedSamples, Problem
from fuzzymote.tune.ranking import (
    MIN_ACCURACY_GAIN,
    Candidate,
    CorrectMask,
    Learner,
    Validator,
    compute_accuracy_gain,
    run_panfis,
    run_quick_panfis,
    select_smallest_best,
)
from fuzzymote.tune.search import (
    SearchSpace,
    compute_cluster_purity,
    iter_swarm_fitnesses,
    select_fittest_layouts,
)
from fuzzymote.tune.settings import SELECTION_METHODS, TuneSettings

# Called with the stage's name, its number of completed steps, and its total number of steps.
type ProgressCallback = Callable[[str, int, int], None]

FINALIST_LAYOUT_COUNT = 3
_MAX_SEARCH_ROW_COUNT = 4000
_MAX_COMPUTED_ROW_COUNT = 16_384
# Features must beat plain readings by this many standard errors (one-sided, 95%).
_CRITICAL_Z_SCORE = 1.645
# A gain in accuracy that a full fit of the plain readings is not expected to cancel.
_DECISIVE_GAIN = 0.25


@dataclass
class Tuned:
    """The result of `tune`. Accuracies are on the validation rows, and NaN if it was interrupted earlier."""

    best: Candidate
    split: str  # describes the validation rows
    accuracy: float = np.nan
    plain_accuracy: float = np.nan
    challenger: Candidate | None = None  # the best candidate with features; it is `best` if it won
    challenger_accuracy: float = np.nan
    ranking: dict[Candidate, float] = field(default_factory=dict)  # accuracy of a quick fit, highest first
    fitness_by_layout: dict[Layout, float] = field(default_factory=dict)
    convergence: list[list[float]] = field(default_factory=list)  # each iteration's fitnesses
    has_failed_cross_check: bool = False  # the challenger won on the validation rows, but lost on the folds
    is_interrupted: bool = False

    @property
    def plan(self) -> Plan:
        """The selected plan."""
        return self.best.plan


@contextmanager
def open_thread_pool() -> Iterator[Executor]:
    """Yield a pool with one thread per core, as the kernels release the GIL.

    BLAS is limited to one thread meanwhile, to avoid oversubscription.
    """
    executor = ThreadPoolExecutor(cpu_count())
    try:
        with threadpool_limits(1):
            yield executor
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


class PlanSearch:
    """The steps of tuning `samples` with `settings`, which `compare` also combines in other ways.

    They run on `executor`, and report to `progress`.
    """

    def __init__(
        self,
        samples: OrderedSamples,
        settings: TuneSettings,
        executor: Executor,
        progress: ProgressCallback | None = None,
    ) -> None:
        self.settings = settings
        self._executor = executor
        self._report_progress = progress or (lambda *_: None)
        self._samples = samples
        self.problem = problem = Problem.from_samples(samples)
        stream = problem.stream
        excerpt = stream.extract_excerpt(problem.search_mask, _MAX_SEARCH_ROW_COUNT, _MAX_COMPUTED_ROW_COUNT)
        self.pool = FeaturePool(problem.inputs, excerpt, problem.step_ms, settings.max_state_bytes)
        self.validator = Validator(problem, self.pool)
        self.space = SearchSpace(settings.window or 2, settings.window or stream.max_window)
        readings = self.pool.reading_features
        if len(readings) > settings.max_features:
            readings = self.pool.select_features((), "genetic", settings.max_features, settings.seed)
        readings = self.pool.trim_to_budget(readings, settings.max_features)
        self.plain_candidate = Candidate((), "none", tuple(readings), self.pool.build_plan(readings))

    def select_candidate(self, layout: Layout, selection: str | None = None) -> Candidate:
        """Select features of `layout` by the method `selection`, which defaults to that of the settings."""
        settings = self.settings
        selection = selection or settings.selection.replace("auto", "cfs")
        features = self.pool.select_features(layout, selection, settings.max_features, settings.seed)
        return self._build_candidate(features, selection)

    def compute_fitness(self, layout: Layout) -> float:
        """Return the cluster purity of the features that are selected from `layout`."""
        excerpt = self.pool.excerpt
        columns = self.pool.compute_columns(self.select_candidate(layout).features, excerpt)
        return compute_cluster_purity(columns, excerpt.classes)

    def search_layouts(self, space: SearchSpace, compute_fitness: Callable[[Layout], float]) -> Tuned:
        """Run the swarm over `space` to maximise `compute_fitness`. Ctrl-C returns the partial result."""
        settings = self.settings
        tuned = Tuned(self.plain_candidate, self.problem.split)
        fitnesses = iter_swarm_fitnesses(
            space, compute_fitness, tuned.fitness_by_layout, settings.particles, settings.seed, self._executor
        )
        with _catch_interrupt(tuned):
            for iteration in range(settings.iterations):
                self._report_progress("Searching", iteration, settings.iterations)
                tuned.convergence.append(next(fitnesses))
        return tuned

    def build_finalists(self, layouts: Sequence[Layout]) -> list[Candidate]:
        """Return the distinct candidates of `layouts`.

        A layout gives one per selection method, and one of its two best features with the plain readings.
        """
        settings = self.settings
        selections = SELECTION_METHODS if settings.selection == "auto" else [settings.selection]
        jobs = [(layout, selection) for layout in layouts for selection in selections]
        candidates = list(self._executor.map(lambda job: self.select_candidate(*job), jobs))
        for candidate in candidates[:: len(selections)]:
            best_features = [feature for feature in candidate.features if feature.kind != "reading"][:2]
            features = self.pool.trim_to_budget(
                [*best_features, *self.plain_candidate.features], settings.max_features
            )
            candidates.append(self._build_candidate(features, f"{candidate.selection} + readings"))
        # Reversed, so that the first of several candidates with the same features is kept.
        distinct = {frozenset(candidate.features): candidate for candidate in reversed(candidates)}
        return list(reversed(distinct.values()))

    def score_candidates(
        self,
        stage: str,
        candidates: list[Candidate],
        learner: Learner,
        correct_masks: dict[Candidate, CorrectMask],
    ) -> None:
        """Validate `candidates` with `learner`, reporting progress as `stage`.

        Results are added to `correct_masks` one by one, so that an interruption loses little.
        """
        results = self._executor.map(
            lambda candidate: self.validator.score_features(candidate.features, learner), candidates
        )
        for index, candidate in enumerate(candidates):
            self._report_progress(stage, index, len(candidates))
            correct_masks[candidate] = next(results)

    def select_plan(
        self,
        search_result: Tuned,
        quick_learner: Learner = run_quick_panfis,
        full_learner: Learner = run_panfis,
    ) -> Tuned:
        """Rank the finalists of `search_result`, then test the best against plain readings.

        `quick_learner` ranks, and `full_learner` confirms. Ctrl-C skips the remaining steps.
        """
        tuned, plain = replace(search_result), self.plain_candidate
        quick_masks: dict[Candidate, CorrectMask] = {}
        full_masks: dict[Candidate, CorrectMask] = {}
        layout_count = 1 if tuned.is_interrupted else FINALIST_LAYOUT_COUNT
        layouts = select_fittest_layouts(tuned.fitness_by_layout, layout_count)
        with _catch_interrupt(tuned):
            self.score_candidates(
                "Ranking", [plain, *self.build_finalists(layouts)], quick_learner, quick_masks
            )
            if not tuned.is_interrupted:
                challenger = self._select_challenger(quick_masks)
                if compute_accuracy_gain(quick_masks[challenger], quick_masks[plain]).mean < _DECISIVE_GAIN:
                    self.score_candidates("Confirming", [plain, challenger], full_learner, full_masks)
        best_first = sorted(quick_masks, key=lambda candidate: -quick_masks[candidate].mean())
        tuned.ranking = {candidate: float(quick_masks[candidate].mean()) for candidate in best_first}
        correct_masks = full_masks if len(full_masks) > 1 else quick_masks
        if len(correct_masks) > 1:
            challenger = self._select_challenger(correct_masks)
            # Plain readings keep the better of their two fits, so that one poor fit cannot eliminate them.
            plain_mask = max(correct_masks[plain], quick_masks[plain], key=np.mean)
            self._test_challenger(tuned, challenger, correct_masks[challenger], plain_mask, quick_learner)
        elif layouts:
            tuned.best = self.select_candidate(layouts[0])
        if tuned.best is plain:
            tuned.best = self.build_identity_candidate()
        return tuned

    def build_identity_candidate(self) -> Candidate:
        """Return plain readings of the inputs that `train` selects from all rows, if they fit the budget.

        Training with that plan equals training without one.
        """
        inputs, _ = self._samples.fit_inputs(self._samples.labelled_mask)
        plan = Plan(inputs=inputs, features=tuple(make_reading_features(inputs)))
        if len(inputs) <= self.settings.max_features and self.pool.is_within_budget(plan):
            return replace(self.plain_candidate, plan=plan)
        return self.plain_candidate

    def _build_candidate(self, features: Sequence[Feature], selection: str) -> Candidate:
        """Build a candidate whose layout has only the cuts that `features` use."""
        cuts = {0}
        for feature in features:
            if feature.kind != "volatility":
                cuts |= {feature.newest, feature.newest + feature.width}
        layout = tuple(np.diff(sorted(cuts)).tolist()) or (1,)
        return Candidate(layout, selection, tuple(features), self.pool.build_plan(features))

    def _select_challenger(self, correct_masks: dict[Candidate, CorrectMask]) -> Candidate:
        plain = self.plain_candidate
        return select_smallest_best(
            {candidate: mask for candidate, mask in correct_masks.items() if candidate != plain}
        )

    def _test_challenger(
        self,
        tuned: Tuned,
        challenger: Candidate,
        challenger_mask: CorrectMask,
        plain_mask: CorrectMask,
        learner: Learner,
    ) -> None:
        """Set `tuned.best` to `challenger` if its gain is significant and passes the cross-check."""
        tuned.challenger = challenger
        tuned.plain_accuracy = float(plain_mask.mean())
        tuned.challenger_accuracy = float(challenger_mask.mean())
        gain = compute_accuracy_gain(challenger_mask, plain_mask)
        is_significant = gain.mean > max(_CRITICAL_Z_SCORE * gain.standard_error, MIN_ACCURACY_GAIN)
        if is_significant and not tuned.is_interrupted:
            with _catch_interrupt(tuned):
                tuned.has_failed_cross_check = self._compute_mean_fold_gain(challenger, learner) < 0
        if is_significant and not tuned.has_failed_cross_check:
            tuned.best, tuned.accuracy = challenger, tuned.challenger_accuracy
        else:
            tuned.best, tuned.accuracy = self.plain_candidate, tuned.plain_accuracy

    def _compute_mean_fold_gain(self, challenger: Candidate, learner: Learner) -> float:
        """Return the mean gain of `challenger` on the folds. The search used those, so it is optimistic."""

        def compute_fold_gain(fold: Problem) -> float:
            validator = Validator(fold, self.pool)
            challenger_mask = validator.score_features(challenger.features, learner)
            plain_mask = validator.score_features(self.plain_candidate.features, learner)
            return compute_accuracy_gain(challenger_mask, plain_mask).mean

        self._report_progress("Cross-checking", 0, 1)
        return float(np.mean(list(self._executor.map(compute_fold_gain, self.problem.build_folds()))))


@contextmanager
def _catch_interrupt(tuned: Tuned) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        tuned.is_interrupted = True


def tune(
    dataset: Dataset, settings: TuneSettings | None = None, progress: ProgressCallback | None = None
) -> Tuned:
    """Find the plan under which `dataset` is best classified. The same `settings.seed` gives the same plan.

    `progress` is called with the stage's name, its completed steps and its total steps.
    """
    with open_thread_pool() as executor:
        search = PlanSearch(OrderedSamples(dataset), settings or TuneSettings(), executor, progress)
        return search.select_plan(search.search_layouts(search.space, search.compute_fitness))
