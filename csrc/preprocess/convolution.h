// The one layer of the networks that place heads and draw regions.
#pragma once

#include <array>

namespace tcd {

constexpr int kLanes = 16;  // Output channels come in multiples of this.

struct Convolution {
    std::array<int, 3> extent;  // Of the input: depth, height and width.
    int inputs, outputs, stride;

    int output_length(int axis) const { return (extent[axis] + stride - 1) / stride; }
};

// A 3×3×3 convolution with zero padding, then a bias and a ReLU. Images are (depth, height, width,
// channels) and the kernel is (3, 3, 3, inputs, outputs).
void convolve_relu(Convolution layer, const float* image, const float* kernel, const float* bias,
                   float* out);

}  // namespace tcd
