"""The single pass of PANFIS: rules are grown, updated and pruned one row at a time.

Each step of the paper is one function, whose docstring gives its equation. The symbols are those of
docs/methods/panfis.md: a row x of p inputs has regressors z = [1, x], and a rule has a centre c, a covariance
S with inverse A, a support N, a consequent W and a recursive least squares (RLS) matrix P.
"""

import math
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from numba import njit
from scipy.special import chdtri

from fuzzymote.learn.rulebase import TARGET_SCORE, Floats, Integers, RuleBase
from fuzzymote_math.cpython_numba import cached_njit

GROWTH_THRESHOLD = 0.01  # g: the minimum datum significance for a new rule
PRUNING_THRESHOLD = 0.01  # k_err: the minimum rule significance
COVERAGE = 0.99  # the chi-square probability within which a rule covers a row
COMPLETENESS = 0.6  # epsilon: a new rule's firing strength at its nearest neighbour
OMEGA = 10.0  # RLS starts from P = omega I
# Widths are in standard deviations of the input.
_MIN_NEW_WIDTH, _MAX_NEW_WIDTH = 0.3, 1.0
# Beyond this multiple of the coverage limit, a row is another mode and gets a rule even if predicted well.
_NEW_MODE_FACTOR = 4.0
_GRACE_ROW_COUNT = 50
_SLOT_COUNT = 32
# Rules that fire below exp(-_ACTIVE_MARGIN / 2) of the strongest neither predict nor learn.
_ACTIVE_MARGIN = 2.0
# Consequents converge early. After a class's warm-up rows, they use one row in _STRIDE, at that weight.
_WARM_UP_ROW_COUNT, _STRIDE = 200, 31
# The distance from an empty slot. It is finite because fastmath assumes that there are no infinities.
_NO_RULE_DISTANCE = 1e30
_NO_SLOT = -1


class _State(NamedTuple):
    """The rule slots. Each class owns an equal, consecutive block of them."""

    # The slot is the last axis of the antecedents, so that distances are computed in SIMD lanes.
    centres: Floats  # c: padded inputs x slots
    half_precisions: Floats  # lower triangular H, with A = H + H': inputs x padded inputs x slots
    determinants: Floats  # det S
    supports: Floats  # N, or 0 for an empty slot
    creation_counts: Floats  # the row count of the rule's class when the rule was created
    consequents: Floats  # W: slots x classes x (1 + inputs)
    rls_matrices: Floats  # P: slots x (1 + inputs) x (1 + inputs)
    class_row_counts: Floats
    coverage_limit: float  # the chi-square quantile of COVERAGE


class _Workspace(NamedTuple):
    """The current row and intermediate results, allocated once."""

    x: Floats  # zero-padded to a multiple of four inputs
    z: Floats
    distances: Floats  # q of each slot
    active_slots: Integers
    firing: Floats  # R of each of `active_slots`, relative to the strongest
    trial_widths: Floats  # sigma of each input
    d: Floats  # x - c
    h: Floats  # A d, or P z


class _SlotRange(NamedTuple):
    # Unsigned indices skip numba's test for a negative index, which would also prevent SIMD.
    start: np.uint64
    stop: np.uint64


class _Winner(NamedTuple):
    slot: np.uint64
    distance: float  # q


class _Activation(NamedTuple):
    rule_count: int  # the used length of `active_slots` and `firing`
    total_firing: float


class EvolvingRules:
    """An incremental PANFIS learner for scaled rows of `input_count` inputs and `class_count` classes."""

    def __init__(self, input_count: int, class_count: int) -> None:
        slot_count = max(2, _SLOT_COUNT // class_count) * class_count
        padded_count = input_count + -input_count % 4
        self._input_count, self._class_count = input_count, class_count
        self._state = _State(
            centres=np.zeros((padded_count, slot_count)),
            half_precisions=np.zeros((input_count, padded_count, slot_count)),
            determinants=np.zeros(slot_count),
            supports=np.zeros(slot_count),
            creation_counts=np.zeros(slot_count),
            consequents=np.zeros((slot_count, class_count, input_count + 1)),
            rls_matrices=np.zeros((slot_count, input_count + 1, input_count + 1)),
            class_row_counts=np.zeros(class_count),
            coverage_limit=float(chdtri(input_count, 1 - COVERAGE)),
        )
        self._workspace = _Workspace(
            x=np.zeros(padded_count),
            z=np.ones(input_count + 1),
            distances=np.zeros(slot_count),
            active_slots=np.zeros(slot_count, np.int64),
            firing=np.zeros(slot_count),
            trial_widths=np.zeros(input_count),
            d=np.zeros(input_count),
            h=np.zeros(input_count + 1),
        )

    def learn_rows(self, points: Floats, labels: Integers) -> None:
        """Update the rules from the scaled `points`, in order, whose class indices are `labels`."""
        expected_shape = len(labels), self._input_count
        if points.shape != expected_shape:
            raise ValueError(f"points has shape {points.shape}, expected {expected_shape}")
        if len(labels) and not 0 <= labels.min() <= labels.max() < self._class_count:
            raise ValueError(
                f"labels span {labels.min()}..{labels.max()}, "
                f"expected class indices in 0..{self._class_count - 1}"
            )
        # One memory layout and type for every caller means one compilation.
        points, labels = np.require(points, np.float64, ["C", "W"]), np.require(labels, np.int64, ["C", "W"])
        _learn_rows(self._state, self._workspace, points, labels)

    def to_rule_base(self) -> RuleBase:
        """Return a copy of the current rules, weighted by density."""
        state = self._state
        slots = np.flatnonzero(state.supports)
        labels = slots * self._class_count // len(state.supports)
        half_precisions = state.half_precisions[:, : self._input_count].transpose(2, 0, 1)[slots]
        covariances = np.linalg.inv(half_precisions + half_precisions.transpose(0, 2, 1))
        return RuleBase(
            centres=state.centres.T[slots, : self._input_count],
            covariances=(covariances + covariances.transpose(0, 2, 1)) / 2,
            log_weights=np.zeros(len(slots)),
            class_counts=np.eye(self._class_count)[labels] * state.supports[slots, None],
            consequents=state.consequents[slots] * TARGET_SCORE,
        ).apply_density_weights()


def _compile_step[F](function: F, fastmath: bool = True) -> F:
    """Compile `function` for inlining into `_learn_rows`, without entry points of its own.

    Steps are scalar loops, as array expressions would multiply numba's compile time.
    """
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, njit(function, fastmath=fastmath, error_model="numpy", **options))


@partial(cached_njit, nogil=True, fastmath=True, error_model="numpy")
def _learn_rows(state: _State, workspace: _Workspace, points: Floats, labels: Integers) -> None:
    """Run the steps of PANFIS on each row of `points`."""
    slot_count = len(state.supports)
    slots_per_class = slot_count // len(state.class_row_counts)
    for row in range(len(points)):
        label = labels[row]
        state.class_row_counts[label] += 1
        class_row_count = state.class_row_counts[label]
        for j in range(points.shape[1]):
            workspace.x[j] = workspace.z[j + 1] = points[row, j]
        stride = 1 if class_row_count <= _WARM_UP_ROW_COUNT else _STRIDE
        is_rls_row = stride == 1 or int(class_row_count) % _STRIDE == 0
        all_slots = _SlotRange(np.uint64(0), np.uint64(slot_count))
        class_slots = _SlotRange(np.uint64(label * slots_per_class), np.uint64((label + 1) * slots_per_class))

        # Other classes' rules matter only to the consequents, and to a row that may get a new rule.
        for has_all_distances in range(is_rls_row, 2):
            _compute_distances(state, workspace, all_slots if has_all_distances else class_slots)
            winner = _find_winner(workspace, class_slots)
            free_slot = _NO_SLOT
            if winner.distance > state.coverage_limit:
                free_slot = _find_free_slot(state, class_slots, class_row_count)
            if free_slot == _NO_SLOT:
                break

        activation = _Activation(0, 1e-30)
        if is_rls_row or free_slot != _NO_SLOT:
            activation = _compute_firing(workspace, winner)
        if free_slot != _NO_SLOT:
            error = _compute_error(state, workspace, activation, label)
            _compute_trial_widths(state, workspace, winner)
            determinant = _compute_determinant(workspace.trial_widths)
            significance = _compute_datum_significance(state, class_slots, error, determinant)
            if winner.distance > _NEW_MODE_FACTOR * state.coverage_limit or significance >= GROWTH_THRESHOLD:
                _prune_rule(state, free_slot, winner)
                _add_rule(state, workspace, free_slot, label, determinant)
                continue
        _update_winner(state, workspace, winner)
        if is_rls_row:
            _update_consequents(state, workspace, activation, label, stride)


@_compile_step
def _compute_distances(state: _State, workspace: _Workspace, slots: _SlotRange) -> None:
    """Set the squared Mahalanobis distance q = (x - c)' A (x - c) of each of `slots`."""
    x, distances, c, H = workspace.x, workspace.distances, state.centres, state.half_precisions
    for i in range(slots.start, slots.stop):
        distances[i] = 0.0 if state.supports[i] > 0 else _NO_RULE_DISTANCE
    for j in range(len(H)):
        # Four terms at a time, as starting a SIMD loop costs more than running it.
        for block in range((j >> 2) + 1):
            k0, k1 = np.uint64(4 * block), np.uint64(4 * block + 1)
            k2, k3 = np.uint64(4 * block + 2), np.uint64(4 * block + 3)
            xj, x0, x1, x2, x3 = x[j], x[k0], x[k1], x[k2], x[k3]
            for i in range(slots.start, slots.stop):
                terms = H[j, k0, i] * (x0 - c[k0, i])
                terms += H[j, k1, i] * (x1 - c[k1, i])
                terms += H[j, k2, i] * (x2 - c[k2, i])
                terms += H[j, k3, i] * (x3 - c[k3, i])
                distances[i] += 2 * terms * (xj - c[j, i])


@_compile_step
def _find_winner(workspace: _Workspace, class_slots: _SlotRange) -> _Winner:
    """Return argmin q over `class_slots`; the last slot wins a tie."""
    slot, distance = class_slots.start, _NO_RULE_DISTANCE
    # Two reductions vectorise, whereas one loop with a branch does not.
    for i in range(class_slots.start, class_slots.stop):
        distance = min(distance, workspace.distances[i])
    for i in range(class_slots.start, class_slots.stop):
        slot = max(slot, np.uint64(i) if workspace.distances[i] == distance else class_slots.start)
    return _Winner(slot, distance)


@_compile_step
def _find_free_slot(state: _State, class_slots: _SlotRange, class_row_count: float) -> int:
    """Return an empty slot, else that of the least significant prunable rule, else _NO_SLOT.

    Rule significance is N / age, where age counts the rows of the rule's class since its creation.
    A rule is prunable if that is below k_err, the grace period is over and N is small.
    """
    supports = state.supports
    slot, min_significance = _NO_SLOT, PRUNING_THRESHOLD
    for i in range(np.int64(class_slots.start), np.int64(class_slots.stop)):
        age = class_row_count - state.creation_counts[i]
        if supports[i] == 0:
            slot = i
            break
        if age > _GRACE_ROW_COUNT and supports[i] < min_significance * age and supports[i] < _GRACE_ROW_COUNT:
            slot, min_significance = i, supports[i] / age
    return slot


@_compile_step
def _compute_firing(workspace: _Workspace, winner: _Winner) -> _Activation:
    """List the active rules of all classes, and set their firing strengths R = exp((min q - q) / 2)."""
    distances, active_slots, firing = workspace.distances, workspace.active_slots, workspace.firing
    min_distance, rule_count, total_firing = winner.distance, 0, 1e-30
    for i in range(len(distances)):
        min_distance = distances[i] if distances[i] < min_distance else min_distance
    for i in range(len(distances)):
        active_slots[rule_count] = i
        rule_count += distances[i] < min_distance + _ACTIVE_MARGIN
    for index in range(rule_count):
        firing[index] = math.exp((min_distance - distances[active_slots[index]]) / 2)
        total_firing += firing[index]
    return _Activation(rule_count, total_firing)


@_compile_step
def _compute_error(state: _State, workspace: _Workspace, activation: _Activation, label: int) -> float:
    """Return e = 1 - sum_i phi_i W_i z for the class `label`, where phi_i = R_i / sum R."""
    score = 0.0
    for index in range(activation.rule_count):
        for j in range(len(workspace.z)):
            phi = workspace.firing[index] / activation.total_firing
            score += phi * state.consequents[workspace.active_slots[index], label, j] * workspace.z[j]
    return 1 - score


@_compile_step
def _compute_trial_widths(state: _State, workspace: _Workspace, winner: _Winner) -> None:
    """Set the widths of a trial rule at x by epsilon-completeness.

    sigma_j = |x_j - c_j| / sqrt(2 ln(1 / epsilon)), within limits, where c is the centre of `winner`.
    """
    for j in range(len(workspace.trial_widths)):
        width = abs(workspace.x[j] - state.centres[j, winner.slot]) / math.sqrt(-2 * math.log(COMPLETENESS))
        width = _MAX_NEW_WIDTH if width > _MAX_NEW_WIDTH or winner.distance >= _NO_RULE_DISTANCE else width
        workspace.trial_widths[j] = _MIN_NEW_WIDTH if width < _MIN_NEW_WIDTH else width


# With fastmath the product would be reordered for SIMD, which changes its rounding.
@partial(_compile_step, fastmath=False)
def _compute_determinant(widths: Floats) -> float:
    """Return det S for S = diag(`widths`^2)."""
    determinant = 1.0
    for j in range(len(widths)):
        determinant *= widths[j] * widths[j]
    return determinant


@_compile_step
def _compute_datum_significance(
    state: _State, class_slots: _SlotRange, error: float, trial_determinant: float
) -> float:
    """Return DS = |e| V_trial / (V_trial + sum V_i) over `class_slots`, where V = sqrt(det S)."""
    relative_volume = 1.0
    for i in range(np.int64(class_slots.start), np.int64(class_slots.stop)):
        if state.supports[i] > 0:
            relative_volume += math.sqrt(state.determinants[i] / trial_determinant)
    return abs(error) / relative_volume


@_compile_step
def _prune_rule(state: _State, slot: int, winner: _Winner) -> None:
    """Empty `slot`. Any rule there passes its support to `winner`: N_winner <- N_winner + N."""
    if state.supports[slot] > 0 and slot != winner.slot:
        state.supports[winner.slot] += state.supports[slot]
    state.supports[slot] = 0


@_compile_step
def _add_rule(state: _State, workspace: _Workspace, slot: int, label: int, determinant: float) -> None:
    """Store the trial rule in `slot`: c = x, S = diag(sigma^2), N = 1, P = omega I, W z = 1 for `label`."""
    widths, input_count = workspace.trial_widths, len(workspace.trial_widths)
    for j in range(input_count):
        state.centres[j, slot] = workspace.x[j]
        for k in range(input_count):
            state.half_precisions[j, k, slot] = 0.5 / (widths[j] * widths[j]) if j == k else 0.0
    for j in range(input_count + 1):
        for k in range(input_count + 1):
            state.rls_matrices[slot, j, k] = OMEGA if j == k else 0.0
        for k in range(len(state.class_row_counts)):
            state.consequents[slot, k, j] = 1.0 if j == 0 and k == label else 0.0
    state.determinants[slot], state.supports[slot] = determinant, 1.0
    state.creation_counts[slot] = state.class_row_counts[label]


@_compile_step
def _update_winner(state: _State, workspace: _Workspace, winner: _Winner) -> None:
    """Add x to the exact running mean and covariance of `winner`.

    With N <- N + 1, a = 1 / N, d = x - c and h = A d:
    c <- c + a d;  A <- (A - h h' / (N + q)) / (1 - a);  det S <- det S (1 - a)^p (1 + a q).
    """
    i, q, d, h, H = winner.slot, winner.distance, workspace.d, workspace.h, state.half_precisions
    state.supports[i] += 1
    a = 1 / state.supports[i]
    for j in range(len(H)):
        d[j] = dj = workspace.x[j] - state.centres[j, i]
        state.centres[j, i] += a * dj
        hj = 2 * H[j, j, i] * dj
        for k in range(j):
            hj += H[j, k, i] * d[k]
            h[k] += H[j, k, i] * dj
        h[j] = hj
    rank_one_factor = 1 / (state.supports[i] + q)
    precision_factor = state.supports[i] / (state.supports[i] - 1)
    determinant_factor = 1 + a * q
    for j in range(len(H)):
        determinant_factor *= 1 - a
        scaled_hj = rank_one_factor * h[j]
        for k in range(j):
            H[j, k, i] = (H[j, k, i] - scaled_hj * h[k]) * precision_factor
        H[j, j, i] = (H[j, j, i] - scaled_hj * h[j] / 2) * precision_factor
    state.determinants[i] *= determinant_factor


@_compile_step
def _update_consequents(
    state: _State, workspace: _Workspace, activation: _Activation, label: int, row_weight: int
) -> None:
    """Take one step of fuzzily weighted RLS on each active rule, towards the one-hot target t of `label`.

    With w = `row_weight` phi:  k = P z / (1 / w + z' P z);  W <- W + (t - W z) k';  P <- P - k z' P.
    """
    z, h, P, W = workspace.z, workspace.h, state.rls_matrices, state.consequents
    for index in range(activation.rule_count):
        i = workspace.active_slots[index]
        denominator = activation.total_firing / (workspace.firing[index] * row_weight)
        for j in range(len(z)):
            hj = 0.0
            for k in range(len(z)):
                hj += P[i, j, k] * z[k]
            h[j] = hj
            denominator += hj * z[j]
        rate = 1 / denominator
        for j in range(len(z)):
            for k in range(j + 1):
                P[i, j, k] = P[i, k, j] = P[i, j, k] - rate * h[j] * h[k]
        for k in range(len(state.class_row_counts)):
            error = 1.0 if k == label else 0.0
            for j in range(len(z)):
                error -= W[i, k, j] * z[j]
            for j in range(len(z)):
                W[i, k, j] += rate * error * h[j]
