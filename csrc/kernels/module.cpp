// The Python boundary: checks every shape and releases the GIL.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <climits>
#include <optional>
#include <stdexcept>
#include <string>

#include "../vectorised.h"
#include "adagn.h"
#include "integers.h"
#include "winograd.h"

namespace py = pybind11;
using namespace tcd;

namespace {

using Array = py::array;
using Maybe = std::optional<Array>;
using Shape = std::vector<py::ssize_t>;
using Threads = std::pair<int, std::uintptr_t>;  // How many, and the launcher's address or 0.
// Groups, eps, weight, bias, modulation and input bias.
using NormArguments = std::tuple<int, float, Array, Array, Maybe, Maybe>;

void require(bool condition, const std::string& message) {
    if (!condition) throw std::invalid_argument(message);
}

Team team(Threads threads) {
    require(threads.first > 0, "threads must be positive");
    return {threads.first, reinterpret_cast<Launcher>(threads.second)};
}

template <typename Value = float>
Value* values(const Array& array, const Shape& shape, const char* name) {
    const bool shaped = Shape(array.shape(), array.shape() + array.ndim()) == shape;
    if (!shaped || !py::array_t<Value, py::array::c_style>::check_(array)) {
        const std::string type = py::str(py::dtype::of<Value>()), wanted = py::str(py::cast(shape));
        throw std::invalid_argument(name + (" must be contiguous " + type + " of shape " + wanted));
    }
    return static_cast<Value*>(const_cast<void*>(array.data()));
}

float* values(const Maybe& array, const Shape& shape, const char* name) {
    return array ? values(*array, shape, name) : nullptr;
}

template <typename Value>
View<Value> view(const Array& array, const char* name) {
    if (array.ndim() != 4 || array.size() == 0 || array.size() > INT_MAX / 4) {
        throw std::invalid_argument(name +
                                    std::string(" must be (N, H, W, C), with 1 to 2**29 values"));
    }
    auto size = [&](int axis) { return static_cast<int>(array.shape(axis)); };
    return {values(array, {size(0), size(1), size(2), size(3)}, name), size(0), size(1), size(2),
            size(3)};
}

template <typename Value>
Shape shape_of(View<Value> x, int channels) {
    return {x.samples, x.height, x.width, channels};
}

template <typename Value>
float* moments_of(const Array& moments, View<Value> x) {
    return values(moments, {x.samples, x.strips(), 2, x.channels}, "moments");
}

Pair<const float> pair(const Array& x, const Maybe& skip) {
    const Input first = view<const float>(x, "x");
    Input second{nullptr, first.samples, first.height, first.width, 0};
    if (skip) {
        second.channels = view<const float>(*skip, "skip").channels;
        second.data = values(*skip, shape_of(first, second.channels), "skip");
    }
    return {first, second};
}

float* terms_of(const Maybe& terms, Pair<const float> x) {
    return values(terms, {x.first.samples, TERMS, x.channels()}, "terms");
}

Norm norm_of(const NormArguments& arguments, Pair<const float> x) {
    const auto& [groups, eps, weight, bias, modulation, input_bias] = arguments;
    const int channels = x.channels();
    require(groups > 0 && channels % groups == 0, "the channels must be a multiple of the groups");
    return {groups,
            eps,
            values(weight, {channels}, "weight"),
            values(bias, {channels}, "bias"),
            values(modulation, {x.first.samples, 2 * channels}, "modulation"),
            values(input_bias, {channels}, "input_bias")};
}

Convolution layer_of(const Array& x, const Maybe& skip, const Maybe& terms, bool upsampled,
                     py::ssize_t outputs, std::uintptr_t gemm) {
    const Pair<const float> input = pair(x, skip);
    require(gemm && outputs > 0 && outputs <= 1 << 16 && input.channels() <= 1 << 16,
            "a convolution needs sgemm, and 1 to 65,536 channels");
    return {input, terms_of(terms, input), upsampled, static_cast<int>(outputs),
            reinterpret_cast<Gemm>(gemm)};
}

std::int16_t* panels_of(const Array& panels, py::ssize_t count, py::ssize_t depth,
                        py::ssize_t columns) {
    require(integer_instructions(), "this processor has no fast 16-bit integer products");
    require(depth % PANEL == 0 && columns % PANEL == 0 && depth <= 1 << 16,
            "in 16-bit integers, channels must be multiples of 16, and at most 65,536");
    return values<std::int16_t>(panels, {count, columns / PANEL, panel_size(depth)}, "the panels");
}

Weights weights_of(const Array& weight, int count, const Convolution& layer) {
    const int depth = layer.x.channels();
    if (weight.itemsize() != sizeof(std::int16_t))
        return {values(weight, {count, depth, layer.outputs}, "the packed weight"), nullptr};
    require(count > 1 || layer.x.first.channels % PANEL == 0,
            "x must be in multiples of 16 channels");
    return {nullptr, panels_of(weight, count, depth, layer.outputs)};
}

// Arguments are worked out, and so checked, before the GIL is let go.
template <typename Kernel, typename... Arguments>
void call(Kernel kernel, Arguments... arguments) {
    py::gil_scoped_release release;
    kernel(arguments...);
}

void bind_adagn(py::module_& module) {
    module.attr("TERMS") = int{TERMS};
    module.attr("GRADIENTS") = int{GRADIENTS};
    module.def("residual_add",
               [](Array x, Array bias, Maybe residual, Array out, Array moments, Threads threads) {
                   const Input input = view<const float>(x, "x");
                   const Shape shape = shape_of(input, input.channels);
                   call(residual_add, input, values(bias, {input.channels}, "bias"),
                        values(residual, shape, "residual"), values(out, shape, "out"),
                        moments_of(moments, input), team(threads));
               });
    module.def("measure", [](Array x, Array moments, Threads threads) {
        const Input input = view<const float>(x, "x");
        call(measure_all, input, moments_of(moments, input), team(threads));
    });
    module.def("norm_terms", [](Array x, Maybe skip, Array moments, Maybe skip_moments,
                                NormArguments norm, Array terms, Threads threads) {
        Pair<const float> input = pair(x, skip);
        require(skip.has_value() == skip_moments.has_value(), "a skip comes with its moments");
        input.first.data = moments_of(moments, input.first);
        if (skip) input.second.data = moments_of(*skip_moments, input.second);
        call(norm_terms, input, norm_of(norm, input), terms_of(terms, input), team(threads));
    });
    module.def("activate", [](Array x, Maybe skip, Array terms, Array out, Threads threads) {
        const Pair<const float> input = pair(x, skip);
        call(activate, input, terms_of(terms, input),
             values(out, shape_of(input.first, input.channels()), "out"), team(threads));
    });
    module.def("activate_backward", [](Array x, Maybe skip, NormArguments norm, Array terms,
                                       Array upstream, Array of_x, Maybe of_skip, Array gradients,
                                       Threads threads) {
        const Pair<const float> input = pair(x, skip);
        require(skip.has_value() == of_skip.has_value(), "a skip comes with its gradient");
        auto like = [](Input source, const Maybe& array) {
            return Output{values(array, shape_of(source, source.channels), "a gradient"),
                          source.samples, source.height, source.width, source.channels};
        };
        call(activate_backward, input, norm_of(norm, input), terms_of(terms, input),
             values(upstream, shape_of(input.first, input.channels()), "upstream"),
             Pair<float>{like(input.first, of_x), like(input.second, of_skip)},
             values(gradients, {input.first.samples, GRADIENTS, input.channels()}, "gradients"),
             team(threads));
    });
}

void bind_convolutions(py::module_& module) {
    module.attr("PANEL") = PANEL;
    module.def("integer_instructions", integer_instructions);
    module.def("pack_integers", [](Array transposed, Array panels, Threads threads) {
        require(transposed.ndim() == 3, "the matrices must be (count, columns, depth)");
        const Index count = transposed.shape(0), columns = transposed.shape(1),
                    depth = transposed.shape(2);
        const float* from = values(transposed, {count, columns, depth}, "the matrices");
        std::int16_t* to = panels_of(panels, count, depth, columns);
        call(
            [&](Team pool) {
                parallel_for(count * columns / PANEL, pool, [&](Index panel) {
                    pack_integers(from + panel * PANEL * depth, depth, PANEL,
                                  to + panel * panel_size(depth));
                });
            },
            team(threads));
    });
    module.def("pointwise", [](Array x, Maybe skip, Array weight, Array out, std::uintptr_t gemm,
                               Threads threads) {
        const Convolution layer =
            layer_of(x, skip, {}, false, view<float>(out, "out").channels, gemm);
        call(pointwise, layer.x, weights_of(weight, 1, layer),
             layer.result(values(out, shape_of(layer.x.first, layer.outputs), "out")), layer.gemm,
             team(threads));
    });
    module.def("convolve",
               [](Array x, Maybe skip, Maybe terms, bool upsampled, Array weight, Maybe bias,
                  Maybe residual, Array out, Array moments, std::uintptr_t gemm, Threads threads) {
                   const Convolution layer =
                       layer_of(x, skip, terms, upsampled, view<float>(out, "out").channels, gemm);
                   const Output result = layer.result(nullptr);
                   const Shape shape = shape_of(result, layer.outputs);
                   call(convolve, layer, weights_of(weight, layer.planes(), layer),
                        values(bias, {layer.outputs}, "bias"), values(residual, shape, "residual"),
                        values(out, shape, "out"), moments_of(moments, result), team(threads));
               });
    module.def("parameter_gradients", [](Array x, Maybe skip, Maybe terms, bool upsampled,
                                         Array upstream, std::uintptr_t gemm, Threads threads) {
        const Convolution layer =
            layer_of(x, skip, terms, upsampled, view<float>(upstream, "upstream").channels, gemm);
        py::array_t<float> parts({gradient_parts(layer, team(threads).threads),
                                  layer.planes() * layer.x.channels() + 1, layer.outputs});
        call(parameter_gradients, layer,
             values(upstream, shape_of(layer.result(nullptr), layer.outputs), "upstream"),
             parts.mutable_data(), team(threads));
        return parts;
    });
}

}  // namespace

PYBIND11_MODULE(_cpu, module) {
    module.doc() = "CPU kernels over (N, H, W, C) arrays. See tcd_kernels.cpu.";
    module.attr("STRIP") = STRIP;
    module.def("instruction_set", instruction_set);
    bind_adagn(module);
    bind_convolutions(module);
}
