// The Python boundary: checks arguments, allocates results and releases the GIL.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cmath>
#include <stdexcept>

#include "convolution.h"
#include "preprocess.h"
#include "resample.h"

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

Array convolve_relu(const Array& image, const Array& kernel, const Array& bias, int stride) {
    require(image.ndim() == 4 && image.size() > 0 && image.size() <= 1 << 24,
            "image must have shape (depth, height, width, inputs) and at most 2**24 values");
    require(kernel.ndim() == 5 && kernel.shape(0) == 3 && kernel.shape(1) == 3 &&
                kernel.shape(2) == 3 && kernel.shape(3) == image.shape(3),
            "kernel must have shape (3, 3, 3, inputs, outputs)");
    require(bias.size() == kernel.shape(4) && bias.size() % tcd::kLanes == 0,
            "bias must have a value for each output, and outputs must be a multiple of 16");
    require(stride == 1 || stride == 2, "stride must be 1 or 2");
    auto extent = [&](int axis) { return static_cast<int>(image.shape(axis)); };
    const tcd::Convolution layer{
        {extent(0), extent(1), extent(2)}, extent(3), static_cast<int>(bias.size()), stride};
    Array result(
        {layer.output_length(0), layer.output_length(1), layer.output_length(2), layer.outputs});
    float* out = result.mutable_data();
    {
        py::gil_scoped_release release;
        tcd::convolve_relu(layer, image.data(), kernel.data(), bias.data(), out);
    }
    return result;
}

Array resample(const Array& values,
               const py::array_t<double, py::array::c_style | py::array::forcecast>& affine,
               tcd::Shape shape, bool cubic) {
    require(values.ndim() == 3 && values.size() > 0 && values.size() <= 1 << 26,
            "values must have three axes and 1 to 2**26 voxels");
    require(affine.ndim() == 2 && affine.shape(0) == 4 && affine.shape(1) == 4,
            "affine must be 4×4");
    auto extent = [&](int axis) { return static_cast<int>(values.shape(axis)); };
    const tcd::Resampling job{
        values.data(), {extent(0), extent(1), extent(2)}, shape, affine.data()};
    Array result({shape[0], shape[1], shape[2]});
    float* out = result.mutable_data();
    {
        py::gil_scoped_release release;
        (cubic ? tcd::resample_cubic : tcd::resample_linear)(job, out);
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
    module.doc() =
        "Soft masking, ROI weights, resampling and a 3-D convolution. See tcd_fast.imaging.";
    module.def("convolve_relu", &convolve_relu, "image"_a, "kernel"_a, "bias"_a, py::kw_only(),
               "stride"_a);
    module.def("resample", &resample, "values"_a, "affine"_a, "shape"_a, py::kw_only(), "cubic"_a);
    module.def("keep_freed_memory", &keep_freed_memory);
    module.def("soft_mask", &soft_mask, "slab"_a, py::kw_only(), "sigma"_a, "threshold"_a,
               "feather"_a, "attenuation"_a, "threads"_a);
    module.def("roi_weights", &roi_weights, "slab"_a, py::kw_only(), "sigma"_a, "fraction"_a,
               "agreement"_a, "buffer"_a, "weights"_a, "threads"_a);
}
