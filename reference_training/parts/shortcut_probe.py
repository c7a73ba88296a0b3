"""What the shortcuts say about each image's class, inferred without bias labels.

A strongly decayed linear probe of the class reads only what stands out in a backbone's untrained features.
Where data is biased, that is mostly the biases.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from reference_training.features.inputs import standardisation

_FOLDS = 3
_SHARPNESS = 2
_SLIGHT_DECAY = 1e-4  # So that a probe without mistakes still gives finite numbers.


def shortcut_log_priors(
    features: Tensor, targets: Tensor, weights: Tensor, classes: int, decay: float
) -> Tensor:
    """Log P(class | shortcuts) as (images, classes), from probes that did not see the image itself."""
    mean, deviation = standardisation(features)
    features = (features - mean) / deviation
    folds = torch.randperm(len(targets)).to(targets.device) % _FOLDS
    scores = features.new_zeros(len(targets), classes)
    for fold in range(_FOLDS):
        is_held_out = folds == fold
        scores[is_held_out] = fitted_logits(features, targets, weights * ~is_held_out, classes, decay)[
            is_held_out
        ]
    calibrated = fitted_logits(scores, targets, weights, classes, _SLIGHT_DECAY)
    # An image has a bias's value or not, and how plainly it shows says nothing more. So the scores are
    # levelled off into a nearly hard guess, and the prior is what that guess says about the class.
    guesses = (_SHARPNESS * calibrated).softmax(dim=1)
    return fitted_logits(guesses, targets, weights, classes, _SLIGHT_DECAY).log_softmax(dim=1)


def fitted_logits(inputs: Tensor, targets: Tensor, weights: Tensor, classes: int, decay: float) -> Tensor:
    """Of the linear layer that minimises weighted mean cross-entropy + `decay` * its squared weights."""
    matrix = inputs.new_zeros(classes, inputs.shape[1], requires_grad=True)
    intercept = inputs.new_zeros(classes, requires_grad=True)
    shares = F.normalize(weights, p=1, dim=0)
    optimizer = torch.optim.LBFGS([matrix, intercept], max_iter=40, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        losses = F.cross_entropy(F.linear(inputs, matrix, intercept), targets, reduction="none")
        total = shares @ losses + decay * matrix.square().sum()
        total.backward()
        return total

    optimizer.step(objective)
    return F.linear(inputs, matrix, intercept).detach()
