import math

import pytest
import torch

from tcd_fast.cohort.pairs import Conditioning
from tcd_fast.model.treatment import TreatmentEncoder
from tcd_fast.runtime.seeds import initialising
from tcd_fast.training.autoencoder import TreatmentStage, autoencoder_loss
from tests.support.models import ANCHORED


def test_the_loss_is_equation_4():
    generator = torch.Generator().manual_seed(0)
    latents, decoded = torch.randn(6, 12, 5, generator=generator), torch.full((6, 12), 3.0)
    pooled = latents.mean(1)

    def affinity(i, j):
        return math.exp(torch.cosine_similarity(pooled[i], pooled[j], 0) / 0.2)

    contrast = [
        -math.log(affinity(i, (i + 3) % 6) / sum(affinity(i, j) for j in range(6) if j != i))
        for i in range(6)
    ]
    loss = autoencoder_loss(latents, decoded, decoded - 2, ANCHORED.treatment)
    assert loss.item() == pytest.approx(4 + 0.1 * sum(contrast) / 6)


def test_training_gives_an_embedding_of_amount_and_order(cohort):
    with initialising(0):
        encoder = TreatmentEncoder(ANCHORED.treatment)
    config = ANCHORED.updated({"treatment": {"steps": 120}})
    trainer = TreatmentStage(
        encoder, torch.from_numpy(Conditioning.of(cohort.patients).doses), config
    )
    losses = [trainer.step(step) for step in range(trainer.total)]
    trainer.finish()
    assert losses[-1] < losses[0] / 4
    rising = torch.tensor([0.0] * 6 + [300.0] * 6)
    same, near, doubled, falling = encoder(
        torch.stack([rising, 1.03 * rising, 2 * rising, rising.flip(0)])
    )
    assert 4 * same.dist(near) < min(same.dist(doubled), same.dist(falling))
