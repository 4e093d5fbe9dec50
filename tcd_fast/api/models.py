"""A trained run, loaded and ready to forecast."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np
import torch
from nibabel import Nifti1Image

from tcd_fast.api.arguments import DosesLike, PathLike, ScanLike, as_doses, as_past_doses, as_scans
from tcd_fast.choices import Precision, check_months
from tcd_fast.cohort.covariates import at_first_scan
from tcd_fast.cohort.patients import LeftOut
from tcd_fast.doses.course import Doses
from tcd_fast.errors import InputError, naming
from tcd_fast.forecast.batch import Loaded, forecast_all, load_patient
from tcd_fast.forecast.drawer import fast_drawer
from tcd_fast.forecast.output import overlay
from tcd_fast.forecast.prediction import Prediction
from tcd_fast.forecast.predictor import SLAB_BYTES, Predictor
from tcd_fast.forecast.requests import Request, read_covariates
from tcd_fast.forecast.settings import Settings
from tcd_fast.formats.dates import MONTH_DAYS
from tcd_fast.formats.sources import default_subject
from tcd_fast.imaging.names import MEASURES
from tcd_fast.model.calibration import Ratio
from tcd_fast.model.run import Run
from tcd_fast.runtime import device as devices
from tcd_fast.runtime.capacity import require_memory


@dataclass(frozen=True)
class Forecast:
    """Images are 91×109×14 float32 ratios to occipital uptake that overlay the input scan."""

    screening: Nifti1Image
    expected: Nifti1Image  # The point forecast, free of scan noise.
    draws: Sequence[Nifti1Image]  # Possible scans, each with a decline and noise of its own.
    sd: Nifti1Image | None  # Of two or more draws.
    ratios: dict[str, Ratio]  # caudate_left, caudate_right, putamen_left, putamen_right, striatum.
    asymmetry: dict[str, dict[str, float]]  # By "screening" and "expected", then by nucleus.
    doses: Doses  # Up to the horizon. NaN is unknown.
    flags: list[str]  # Faults of the scans, and what lies outside the training range.
    months: int
    draw_ratios: dict[str, list[float]]  # As `ratios`, then by draw.


class Options(TypedDict, total=False):
    """What every call that forecasts may be given."""

    covariates: Mapping[str, float | str | None] | None  # Such as age, at `scan`, and sex.
    earlier: Mapping[float, ScanLike] | None  # The patient's other scans, by months before `scan`.
    past_ledd: DosesLike | None  # The monthly doses from the earliest scan up to `scan`.
    draws: int
    steps: int | None  # This and `solver` default to the run's.
    solver: str | None
    seed: int  # The draws follow from this, the scan and `subject`.
    subject: str | None  # By default, the file's name.


class Model:
    """Get one from `load_run`. Threads may share it, and take turns at the network."""

    def __init__(self, folder: Path, device: torch.device, precision: str = Precision.fast) -> None:
        self.precision = precision
        with devices.working_on(device):
            self.folder, self.device, self.run = folder, device, Run.load(folder)
            # Read while the model is on the host, so that no page waits for the device.
            self.associations = self.run.associations
            drawer = fast_drawer(self.run.model, device, precision=precision)
            self.predictor = Predictor(drawer, self.run.calibration, self.run.manifest.trust)

    def __reduce__(self) -> tuple[type, tuple[Path, torch.device, str]]:
        """Sent to another process, it is loaded there from its folder."""
        return Model, (self.folder.absolute(), self.device, self.precision)

    def forecast(
        self,
        scan: ScanLike,
        ledd: DosesLike | None = None,
        *,
        months: int | None = None,
        **options: Unpack[Options],
    ) -> Forecast:
        """The scan a year on, or `months` on, given monthly doses in mg a day or one for all."""
        return self.scenarios(scan, {"ledd": ledd}, months=months, **options)["ledd"]

    def trajectory(
        self,
        scan: ScanLike,
        ledd: DosesLike | None = None,
        *,
        months: Sequence[int],
        **options: Unpack[Options],
    ) -> dict[int, Forecast]:
        """`forecast` at each of `months`. A draw is of one course of decline at all of them."""
        forecasts = self._forecasts(scan, {"ledd": ledd}, months, **options)["ledd"]
        return {forecast.months: forecast for forecast in forecasts}

    def scenarios(
        self,
        scan: ScanLike,
        regimens: Mapping[str, DosesLike | None],
        *,
        months: int | None = None,
        **options: Unpack[Options],
    ) -> dict[str, Forecast]:
        """`forecast` under each named regimen, with the same noise.

        The differences are associations in the training patients, not effects of treatment.
        """
        found = self._forecasts(scan, regimens, None if months is None else [months], **options)
        return {name: forecast for name, (forecast,) in found.items()}

    def settings(
        self,
        draws: int,
        steps: int | None,
        solver: str | None,
        seed: int,
        months: tuple[int, ...] | None = None,
    ) -> Settings:
        config = self.run.manifest.config
        steps = config.sampling_steps if steps is None else steps
        settings = Settings(steps, draws, seed, config.solver if solver is None else solver, months)
        self.predictor.check_horizons(settings.horizons)
        return settings

    def _forecasts(
        self,
        scan: ScanLike,
        regimens: Mapping[str, DosesLike | None],
        months: Sequence[int] | None,
        *,
        covariates: Mapping[str, float | str | None] | None = None,
        earlier: Mapping[float, ScanLike] | None = None,
        past_ledd: DosesLike | None = None,
        draws: int = 1,
        steps: int | None = None,
        solver: str | None = None,
        seed: int = 0,
        subject: str | None = None,
    ) -> dict[str, list[Forecast]]:
        with naming("months"):
            horizons = (
                None if months is None else check_months(np.array(months, object, ndmin=1).tolist())
            )
        scans, settings = (
            as_scans(scan, earlier),
            self.settings(draws, steps, solver, seed, horizons),
        )
        doses = {name: as_doses(ledd, name, bool(horizons)) for name, ledd in regimens.items()}
        if not doses:
            raise InputError("give at least one scenario")
        self.predictor.check_patient(len(scans), list(doses.values()))
        needed = SLAB_BYTES * (settings.draws + 3) * len(doses) * len(settings.horizons)
        require_memory(needed, "holding these draws", "ask for fewer, or use `tcd-fast sample`")
        span = max(scans) / MONTH_DAYS
        request = Request(
            default_subject(scans[max(scans)]) if subject is None else str(subject),
            scans,
            doses,
            as_past_doses(past_ledd, round(span)),
            at_first_scan(read_covariates(covariates or {}, self.run.covariates), round(span)),
        )
        patient = load_patient(request)
        with devices.working_on(self.device):
            (result,) = forecast_all(self.predictor, self.run, [patient], settings)
        if isinstance(result, LeftOut):
            raise InputError(result.reason)
        return {
            name: [self._as_forecast(patient, prediction) for prediction in own]
            for name, own in result.predictions.items()
        }

    def _as_forecast(self, patient: Loaded, prediction: Prediction) -> Forecast:
        image = partial(overlay, screening=patient.latest, simulated=self.run.manifest.simulated)
        return Forecast(
            image(patient.latest.core),
            image(prediction.images.expected),
            [image(draw) for draw in prediction.images.draws],
            None if prediction.images.sd is None else image(prediction.images.sd),
            prediction.ratios,
            prediction.asymmetry,
            prediction.doses,
            prediction.flags,
            prediction.month,
            dict(zip(MEASURES, prediction.draw_ratios.T.tolist(), strict=True)),
        )


def load_run(
    run: PathLike, device: str | torch.device | None = None, *, precision: str = Precision.fast
) -> Model:
    """Load a folder that `train` wrote, by default onto the GPU if there is one.

    `precision` is "fast", which is 16 bits where that gains time, or "float32".
    """
    return Model(Path(run), devices.choose(device), precision)
