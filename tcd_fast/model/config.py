"""Every setting of a run, and the three presets."""

import math
import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from tcd_fast.choices import TIMESTEPS, Preset, Solver
from tcd_fast.errors import InputError
from tcd_fast.formats.grid import PLANE
from tcd_fast.store.manifest import explain

Share = Annotated[float, Field(ge=0, le=1)]
Spread = Annotated[float, Field(ge=0, lt=1)]  # A factor is drawn from 1 ± this.


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class UNetConfig(Section):
    widths: tuple[PositiveInt, ...] = Field(default=(128, 256, 512, 512), min_length=1)
    blocks: PositiveInt = (
        2  # Residual blocks in each level on the way down; the way up has one more.
    )
    groups: PositiveInt = 32
    patch: PositiveInt = 1  # The stem folds patch × patch pixels into channels.

    @property
    def stride(self) -> int:
        return self.patch * 2 ** (len(self.widths) - 1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any(width % self.groups or width % 2 for width in self.widths):
            raise ValueError("every width must be even and a multiple of groups")
        return self


class AnatomyConfig(UNetConfig):
    """The U-Net that takes the noise out of a patient's scans. It works on 4 mm pixels."""

    epochs: PositiveInt = 12
    learning_rate: PositiveFloat = 3e-3

    @model_validator(mode="after")
    def _check_depth(self) -> Self:
        if 8 % self.stride:
            raise ValueError("patch × 2 for each width after the first must divide 8")
        return self


class TreatmentConfig(Section):
    hidden: PositiveInt = 256
    layers: PositiveInt = 3
    heads: PositiveInt = 4
    latent: PositiveInt = 128
    temperature: PositiveFloat = 0.2
    beta: Share = 0.1
    steps: PositiveInt = 2000
    batch_size: PositiveInt = 64
    learning_rate: PositiveFloat = 3e-4

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError("hidden must be a multiple of heads")
        return self


class AugmentationConfig(Section):
    probability: Share = 1.0  # The chance that a slice's images are altered at all.
    gamma: Spread = 0.2
    rotation: float = Field(default=4, ge=0)  # Degrees.
    translation: float = Field(default=4, ge=0)  # Pixels.
    scale: Spread = 0.05
    dose: Spread = 0.2


class TrainingConfig(Section):
    epochs: PositiveInt = 100
    max_steps: PositiveInt | None = None  # Shortens the schedule of both stages.
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 1e-4
    weight_decay: Share = 0.01
    warmup: Share = 0.1
    ema_decay: Spread = 0.999
    terminal_share: Share = 0  # The share of a batch at zero SNR, where the expected image is.
    seed: int = Field(default=0, ge=0)

    def steps(self, slices: int, epochs: int | None = None) -> int:
        total = math.ceil((epochs or self.epochs) * slices / self.batch_size)
        return min(total, self.max_steps or total)


class Config(Section):
    """The defaults are the publication's recipe."""

    canvas: tuple[int, int] = (128, 128)  # Rows and columns that slices are padded to.
    max_ratio: PositiveFloat = 5  # Uptake ratios from 0 to this map to [−1, 1], unclipped.
    anchored: bool = False  # Diffuse the difference from a linear forecast, not the image.
    two_level: bool = False  # With `anchored`: forecast any month, from a whole history.
    sampling_steps: int = Field(default=250, ge=1, le=TIMESTEPS)
    solver: Solver = Solver.ddim
    unet: UNetConfig = UNetConfig()
    anatomy: AnatomyConfig = AnatomyConfig(widths=(16, 32, 64), blocks=1, groups=4)  # Two levels.
    treatment: TreatmentConfig = TreatmentConfig()  # This and the next are for one-year models.
    augmentation: AugmentationConfig = AugmentationConfig()
    training: TrainingConfig = TrainingConfig()

    @property
    def has_two_levels(self) -> bool:
        return self.anchored and self.two_level

    @model_validator(mode="after")
    def _check(self) -> Self:
        stride = self.unet.stride
        if any(n < least or n % stride for n, least in zip(self.canvas, PLANE, strict=True)):
            raise ValueError(f"canvas must be at least {list(PLANE)}, in multiples of {stride}")
        return self

    def updated(self, changes: dict[str, Any], source: object = "the options") -> Self:
        """A copy with `changes` laid over it, section by section."""
        fields = self.model_dump()
        for name, value in changes.items():
            nested = isinstance(value, dict) and isinstance(fields.get(name), dict)
            fields[name] = fields[name] | value if nested else value
        try:
            return self.model_validate(fields)
        except ValidationError as error:
            raise InputError(f"{source}: {explain(error)}") from error

    def updated_from(self, path: Path) -> Self:
        try:
            return self.updated(tomllib.loads(path.read_text(encoding="utf-8-sig")), path)
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path}: is not valid TOML ({error})") from error


PAPER = Config()
TINY = PAPER.updated(
    {
        "canvas": (112, 96),
        "anchored": True,
        "two_level": True,
        "sampling_steps": 4,
        "solver": Solver.dpmpp,
        "unet": {"widths": (16, 16, 32), "blocks": 1, "groups": 4, "patch": 2},
        "training": {"epochs": 2, "max_steps": 3000, "learning_rate": 3e-3},
    }
)
BASE = TINY.updated({"anatomy": {"epochs": 36}, "training": {"epochs": 6, "max_steps": None}})
PRESETS: dict[str, Config] = {Preset.paper: PAPER, Preset.base: BASE, Preset.tiny: TINY}
