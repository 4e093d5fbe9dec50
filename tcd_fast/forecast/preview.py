"""One slice of a simulated patient's forecast, to show how training is going."""

import numpy as np

from tcd_fast.choices import Solver
from tcd_fast.cohort.visits import as_history
from tcd_fast.doses.course import MONTHS
from tcd_fast.forecast.drawer import Drawer
from tcd_fast.forecast.predictor import Predictor, Question, Wanted
from tcd_fast.forecast.settings import Settings
from tcd_fast.formats import grid
from tcd_fast.model.calibration import Calibration
from tcd_fast.model.forecaster import Forecaster
from tcd_fast.simulator.example import example_patient

SHOWN_SLICE = 7
MAX_STEPS = 12
COST_SHARE = 0.05  # The most slices that a preview evaluates for each that has been trained on.


def preview(model: Forecaster, steps_trained: int) -> np.ndarray:
    """(3, 109, 91): the screening slice, the expected image at month 12, and a draw."""
    (visit, doses), config = example_patient(), model.config
    affordable = int(COST_SHARE * steps_trained * config.training.batch_size / grid.SLICES)
    steps = min(max(affordable, 2), MAX_STEPS, config.sampling_steps)
    predictor = Predictor(Drawer(model), Calibration())
    ((prospect,),) = predictor.prospects([Question(as_history({0: visit}, (), {}), [doses], "")])
    (images,) = predictor.images(
        [Wanted(prospect, MONTHS, "")], Settings(steps, solver=Solver.dpmpp)
    )
    return np.nan_to_num(np.stack([visit.core, images.expected, images.draws[0]])[:, SHOWN_SLICE])
