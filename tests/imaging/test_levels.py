import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tcd_fast.imaging.levels import PLAIN, Leveller, measure_levels


@given(st.lists(st.floats(0.3, 1.2), min_size=4, max_size=4))
def test_an_image_takes_any_levels_and_the_rest_of_the_brain_stays(cohort, kept):
    patient = cohort.patients[0]
    wanted = measure_levels(patient.latest, patient.regions) * [*kept, 1]
    image = Leveller(patient.latest, patient.regions)(patient.latest, wanted)
    np.testing.assert_allclose(measure_levels(image, patient.regions), wanted, atol=2e-3)
    assert np.abs(image - patient.latest)[:, PLAIN].mean() < 0.005
