// The Python boundary: checks arguments, allocates results and releases the GIL.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cmath>
#include <stdexcept>

#include "preprocess.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace py = pybind11;
using namespace py::literals;

namespace {

using Array = py::array_t<float, py::array::c_style | py::array::forcecast>;

void require(bool condition, const char* message) {
    if (!condition) throw std::invalid_argument(message);
}

void require_sigma(float sigma) {
    require(sigma > 0 && sigma <= 100, "a standard deviation must be above 0 and at most 100");
}

// In this range no filter's sum can overflow.
bool all_in_range(const float* values, std::size_t count) {
    int outside = 0;
    for (std::size_t i = 0; i < count; ++i) outside |= !(std::abs(values[i]) <= 1e30f);
    return !outside;
}

tcd::Slab checked_slab(const Array& slab) {
    require(slab.ndim() == 3 && slab.size() > 0, "slab must have shape (slices, rows, columns)");
    require(slab.size() <= 1 << 30, "slab has more than 2**30 values");
    require(tcd::vectorised<all_in_range>(slab.data(), slab.size()),
            "slab holds NaN or values beyond 1e30");
    auto extent = [&](int axis) { return static_cast<int>(slab.shape(axis)); };
    return {slab.data(), extent(0), {extent(1), extent(2)}};
}

Array soft_mask(const Array& values, float sigma, float threshold, float feather, float attenuation,
                int threads) {
    const tcd::Slab slab = checked_slab(values);
    require_sigma(sigma);
    require_sigma(feather);
    Array result({slab.slices, slab.size.rows, slab.size.columns});
    float* out = result.mutable_data();
    {
        py::gil_scoped_release release;
        tcd::soft_mask(slab, {sigma, threshold, feather, attenuation}, threads, out);
    }
    return result;
}

Array roi_weights(const Array& values, float sigma, double fraction, double agreement, int buffer,
                  std::array<float, 3> weights, int threads) {
    const tcd::Slab slab = checked_slab(values);
    require_sigma(sigma);
    require(fraction >= 0 && fraction <= 1, "fraction must be from 0 to 1");
    Array result({slab.size.rows, slab.size.columns});
    float* out = result.mutable_data();
    {
        py::gil_scoped_release release;
        tcd::roi_weights(slab, {sigma, fraction, agreement, buffer, weights}, threads, out);
    }
    return result;
}

// glibc hands freed activations back to the system, and faults their pages in again every step.
void keep_freed_memory() {
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
#endif
}

}  // namespace

PYBIND11_MODULE(_native, module) {
    module.doc() = "Soft masking and ROI weights. See tcd_fast.data.preprocess.";
    module.def("keep_freed_memory", &keep_freed_memory);
    module.def("soft_mask", &soft_mask, "slab"_a, py::kw_only(), "sigma"_a, "threshold"_a,
               "feather"_a, "attenuation"_a, "threads"_a);
    module.def("roi_weights", &roi_weights, "slab"_a, py::kw_only(), "sigma"_a, "fraction"_a,
               "agreement"_a, "buffer"_a, "weights"_a, "threads"_a);
}
