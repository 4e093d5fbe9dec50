"""Stage one: trains the treatment encoder with reconstruction and contrast."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from tcd_fast.config import Config, TreatmentConfig
from tcd_fast.model.seeds import initialising, stream
from tcd_fast.model.treatment import SequenceTransformer, TreatmentEncoder, normalise_doses
from tcd_fast.training.augmentation import VIEW_NOISE, VIEW_SCALE, scale_doses, shift_blocks
from tcd_fast.training.optimiser import learning_rate

SHIFTED_COPIES = 9  # Of each patient's doses, beside the real ones.


def info_nce(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """Each of the 2N views must pick out its partner from all the others, by cosine similarity."""
    views = F.normalize(torch.cat([first, second]), dim=1)
    logits = (views @ views.T / temperature).fill_diagonal_(-torch.inf)
    partners = torch.arange(len(views), device=views.device).roll(len(first))
    return F.cross_entropy(logits, partners)


def autoencoder_loss(
    latents: Tensor, decoded: Tensor, clean: Tensor, config: TreatmentConfig
) -> Tensor:
    """Eq. 4: L_rec + β L_CL. The first half of each batch is one view, the second the other."""
    first, second = latents.mean(1).chunk(2)
    return F.mse_loss(decoded, clean) + config.beta * info_nce(first, second, config.temperature)


def autoencoder_steps(config: Config) -> int:
    return min(config.treatment.steps, config.training.max_steps or config.treatment.steps)


def fit_treatment(encoder: TreatmentEncoder, doses: Tensor, config: Config) -> Iterator[Tensor]:
    """Trains `encoder` in place on (P, 12) doses held on the CPU, yielding each step's loss."""
    settings, device, total = config.treatment, encoder.centre.device, autoencoder_steps(config)
    generator = stream(config.training.seed, "treatment")
    pool = torch.cat([doses, shift_blocks(doses.repeat(SHIFTED_COPIES, 1), generator)])
    with initialising(config.training.seed, "decoder"):
        decoder = SequenceTransformer(settings, settings.latent, 1).to(device)
    encoder.train().requires_grad_(True)
    optimiser = torch.optim.AdamW([*encoder.parameters(), *decoder.parameters()], fused=True)
    for step in range(total):
        chosen = torch.randperm(len(pool), generator=generator)[: settings.batch_size]
        clean = pool[chosen].repeat(2, 1)
        scaled = scale_doses(clean, torch.rand(len(clean), generator=generator), VIEW_SCALE)
        views = normalise_doses(scaled) + VIEW_NOISE * torch.randn(clean.shape, generator=generator)
        latents = encoder.latents(views.to(device))
        target = normalise_doses(clean).to(device)
        loss = autoencoder_loss(latents, decoder(latents)[..., 0], target, settings)
        optimiser.param_groups[0]["lr"] = learning_rate(
            step, total, settings.learning_rate, config.training.warmup
        )
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        yield loss.detach()
    encoder.eval().requires_grad_(False)
    encoder.standardise(pool.to(device))
