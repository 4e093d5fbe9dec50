"""A one-year model's first stage: trains the treatment encoder with reconstruction and contrast."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tcd_fast.model.config import Config, TreatmentConfig
from tcd_fast.model.treatment import SequenceTransformer, TreatmentEncoder, normalise_doses
from tcd_fast.runtime.seeds import initialising, stream
from tcd_fast.training.augmentation import VIEW_NOISE, VIEW_SCALE, scale_doses, shift_blocks
from tcd_fast.training.optimiser import learning_rate

SHIFTED_COPIES = 9  # Each patient's doses are also trained on with a block of months moved.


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


class TreatmentStage:
    """Trains `encoder` in place on (P, 12) doses held on the CPU."""

    name, log_file = "treatment encoder", ""

    def __init__(self, encoder: TreatmentEncoder, doses: Tensor, config: Config) -> None:
        self.encoder, self.config, self.device = encoder, config, encoder.centre.device
        settings, seed = config.treatment, config.training.seed
        self.total = min(settings.steps, config.training.max_steps or settings.steps)
        self.generator = stream(seed, "treatment")
        self.pool = torch.cat(
            [doses, shift_blocks(doses.repeat(SHIFTED_COPIES, 1), self.generator)]
        )
        with initialising(seed, "decoder"):
            self.decoder = SequenceTransformer(settings, settings.latent, 1).to(self.device)
        encoder.train().requires_grad_(True)
        weights = [*encoder.parameters(), *self.decoder.parameters()]
        self.optimiser = torch.optim.AdamW(weights, fused=True)
        self.modules: dict[str, nn.Module] = {"encoder": encoder, "decoder": self.decoder}
        self.generators = {"batches": self.generator}

    def step(self, step: int) -> Tensor:
        self.optimiser.param_groups[0]["lr"] = learning_rate(
            step, self.total, self.config.treatment.learning_rate, self.config.training.warmup
        )
        loss = self.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss

    def backward(self) -> Tensor:
        """Leaves a batch's gradient on the weights, and returns its loss."""
        settings, generator = self.config.treatment, self.generator
        chosen = torch.randperm(len(self.pool), generator=generator)[: settings.batch_size]
        clean = self.pool[chosen].repeat(2, 1)
        scaled = scale_doses(clean, torch.rand(len(clean), generator=generator), VIEW_SCALE)
        views = normalise_doses(scaled) + VIEW_NOISE * torch.randn(clean.shape, generator=generator)
        latents = self.encoder.latents(views.to(self.device))
        target = normalise_doses(clean).to(self.device)
        loss = autoencoder_loss(latents, self.decoder(latents)[..., 0], target, settings)
        loss.backward()
        return loss.detach()

    def validate(self, steps: int, scheduled: bool) -> None:
        """It has no held-out score: its worth shows in the diffusion model's."""

    def finish(self) -> None:
        self.encoder.eval().requires_grad_(False)
        self.encoder.standardise(self.pool.to(self.device))
