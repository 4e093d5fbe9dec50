// A volume's values on another grid, as scipy.ndimage.affine_transform gives them.
#pragma once

#include <array>

namespace tcd {

using Shape = std::array<int, 3>;

struct Resampling {
    const float* values;
    Shape from, to;
    const double* affine;  // Row-major 4×4, from the new grid's indices to the old one's.
};

// Outside the volume there are zeros.
void resample_linear(const Resampling& job, float* out);

// Cubic B-splines. Outside the volume its edges repeat.
void resample_cubic(const Resampling& job, float* out);

}  // namespace tcd
