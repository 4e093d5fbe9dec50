import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from tcd_fast.store.arrays import Spool, open_arrays, write_arrays

ARRAYS = {
    "bytes": np.arange(21, dtype=np.uint8).reshape(7, 3),
    "halves": np.arange(35, dtype=np.float16).reshape(7, 5),
    "doubles": np.arange(42.0).reshape(7, 2, 3),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    save_file(ARRAYS, path := tmp_path_factory.mktemp("arrays") / "theirs")
    arrays = open_arrays(path)
    path.unlink()
    return arrays


@given(st.slices(7), st.slices(7))
def test_rows_of_the_librarys_file_slice_as_an_array_does(stored, first, second):
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(stored[name][first][second], array[first][second])


def test_the_library_reads_what_is_written_from_a_spool(tmp_path):
    spool = Spool(tmp_path)
    parts = {name: [spool.add(a[:2]), a[2:3], spool.add(a[3:])] for name, a in ARRAYS.items()}
    assert not list(tmp_path.iterdir())
    write_arrays(tmp_path / "ours", parts)
    np.testing.assert_equal(load_file(tmp_path / "ours"), ARRAYS)


@pytest.mark.parametrize("kept", [0, 5, 40, -1])
def test_a_file_that_is_cut_short_is_refused(tmp_path, kept):
    save_file(ARRAYS, path := tmp_path / "cut")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError):
        open_arrays(path)
