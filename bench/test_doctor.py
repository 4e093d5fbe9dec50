"""Nothing is worth timing on a machine where `tcd-fast doctor` fails."""

import pytest

from bench.support.harness import DEVICE
from tcd_fast.evaluation.doctor import run_checks


def test_doctor(results):
    results.checks = list(run_checks(DEVICE))
    results.save()
    if failed := [check for check in results.checks if not check.passed]:
        pytest.exit(f"The kernels are wrong on this machine: {failed}", returncode=1)
