"""Classifiers that are trained from nothing, to see what can be read from some features."""

import torch
from torch import Tensor, nn

from fairlens.repairs.mqar.recovered import Probe
from fairlens.repairs.mqar.regulariser import classifier

_HIDDEN = 64
_STEPS = 60
_LEARNING_RATE = 1e-2
_DECAY = 1e-3


@torch.enable_grad()
def probe_accuracy(
    features: Tensor, labels: Tensor, learns: Tensor, probe: Probe, seed: int
) -> float:
    """Balanced accuracy on the rows that it does not learn from. Labels count up from 0."""
    known, counts = features[learns], labels[learns].bincount()
    # Standardising undoes a mere shrinking of the attribute.
    standard = (features - known.mean(dim=0)) / known.std(dim=0).clamp(min=1e-6)
    width, classes = features.shape[1], len(counts)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        network = (
            classifier(width, _HIDDEN, classes) if probe == "MLP" else nn.Linear(width, classes)
        )
    optimiser = torch.optim.Adam(
        network.parameters(), _LEARNING_RATE, weight_decay=_DECAY, fused=True
    )
    inputs, targets = standard[learns], labels[learns]
    for _ in range(_STEPS):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(inputs), targets, weight=1 / counts).backward()
        optimiser.step()
    truth = labels[~learns]
    right = network(standard[~learns]).argmax(dim=1) == truth
    return float((truth.bincount(right.float()) / truth.bincount()).mean())
