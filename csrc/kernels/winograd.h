// A 3x3 convolution by Winograd's method: transforms, a matrix product for each plane, and back.
#pragma once

#include "../parallel.h"
#include "features.h"
#include "product.h"

namespace tcd {

struct Convolution {
    Pair<const float> x;
    const float* terms;  // The table of adagn.h, or null for no norm.
    bool upsampled;
    int outputs;
    Gemm gemm;

    int planes() const { return upsampled ? 25 : 36; }
    Output result(float* data) const {
        const int zoom = 1 + upsampled;
        return {data, x.first.samples, zoom * x.first.height, zoom * x.first.width, outputs};
    }
};

// `weight` is (planes, inputs, outputs). `bias` and `residual` may be null.
void convolve(Convolution layer, Weights weight, const float* bias, const float* residual,
              float* out, float* moments, Team team);

// How many partial sums `parameter_gradients` makes.
int gradient_parts(Convolution layer, int threads);

// Fills `parts`, (gradient_parts, planes * inputs + 1, outputs): the weight's rows, then the bias.
void parameter_gradients(Convolution layer, const float* upstream, float* parts, Team team);

}  // namespace tcd
