import numpy as np

from fitting import placement, template
from fitting.__main__ import main
from tcd_fast.imaging import network
from tcd_fast.imaging.space import STRIATUM


def test_the_script_rebuilds_what_the_package_holds(heads, tmp_path, monkeypatch):
    monkeypatch.setattr(template, "ROUNDS", 1)
    monkeypatch.setattr(template, "STEPS", 3)
    monkeypatch.setattr(placement, "KEPT", placement.BATCH)
    main(heads[:2], tmp_path, effort=0.0005)
    for path in network.FITTED.glob("*.safetensors"):
        shipped, rebuilt = (
            network._weights(folder / path.name) for folder in (path.parent, tmp_path)
        )
        assert {k: v.shape for k, v in shipped.items()} == {k: v.shape for k, v in rebuilt.items()}
        assert all(np.isfinite(weights).all() for weights in rebuilt.values())
    shipped, rebuilt = (
        np.load(f / "template.npz")["nuclei"].astype("f") for f in (network.FITTED, tmp_path)
    )
    assert rebuilt.shape[1:] == STRIATUM.shape
    assert np.corrcoef(shipped.ravel(), rebuilt.ravel())[0, 1] > 0.85
