from numpy import ndarray

type _Maybe = ndarray | None
type _Team = tuple[int, int]
type _Norm = tuple[int, float, _Maybe, _Maybe, _Maybe, _Maybe]

STRIP: int
TERMS: int
GRADIENTS: int
PANEL: int

def instruction_set() -> str: ...
def integer_instructions() -> str | None: ...
def pack_integers(transposed: _Maybe, panels: ndarray, team: _Team, /) -> None: ...
def residual_add(
    x: ndarray, bias: _Maybe, residual: _Maybe, out: ndarray, moments: ndarray, team: _Team, /
) -> None: ...
def measure(x: ndarray, moments: ndarray, team: _Team, /) -> None: ...
def norm_terms(
    x: ndarray,
    skip: _Maybe,
    moments: _Maybe,
    skip_moments: _Maybe,
    norm: _Norm,
    terms: ndarray,
    team: _Team,
    /,
) -> None: ...
def activate(x: ndarray, skip: _Maybe, terms: ndarray, out: ndarray, team: _Team, /) -> None: ...
def activate_backward(
    x: ndarray,
    skip: _Maybe,
    norm: _Norm,
    terms: ndarray,
    upstream: ndarray,
    of_x: ndarray,
    of_skip: _Maybe,
    gradients: ndarray,
    team: _Team,
    /,
) -> None: ...
def pointwise(
    x: ndarray, skip: _Maybe, matrix: _Maybe, out: ndarray, gemm: int, team: _Team, /
) -> None: ...
def convolve(
    x: ndarray,
    skip: _Maybe,
    terms: _Maybe,
    upsampled: bool,
    weight: _Maybe,
    bias: _Maybe,
    residual: _Maybe,
    out: ndarray,
    moments: ndarray,
    gemm: int,
    team: _Team,
    /,
) -> None: ...
def parameter_gradients(
    x: ndarray,
    skip: _Maybe,
    terms: _Maybe,
    upsampled: bool,
    upstream: ndarray,
    gemm: int,
    team: _Team,
    /,
) -> ndarray: ...
