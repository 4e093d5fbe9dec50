// Residual add, and adaptive group norm with SiLU. Moments are (samples, strips, 2, channels).
#pragma once

#include "../parallel.h"
#include "features.h"

namespace tcd {

struct Norm {
    int groups;
    float eps;
    const float *weight, *bias;  // (channels)
    const float* modulation;     // (samples, 2 * channels), or null.
    const float* input_bias;     // (channels), or null.
};

// For each sample, the rows of a (samples, TERMS, channels) table. The output is
// silu(SCALE * x + SHIFT), and the normalised input is (x - CENTRE) * INVERSE_SD.
enum Term { SCALE, SHIFT, CENTRE, INVERSE_SD, MEAN, TERMS };

// Rows of the (samples, GRADIENTS, channels) table that the backward pass fills.
enum Gradient { OF_SCALE, OF_SHIFT, OF_WEIGHT, OF_BIAS, OF_INPUT_BIAS, GRADIENTS };

// out = x + bias + residual, and its moments. `residual` may be null.
void residual_add(Input x, const float* bias, const float* residual, float* out, float* moments,
                  Team team);

void measure_all(Input x, float* moments, Team team);

// `moments` has the shapes of the activations, and their moments as its data.
void norm_terms(Pair<const float> moments, Norm norm, float* terms, Team team);

void activate(Pair<const float> x, const float* terms, float* out, Team team);

void activate_backward(Pair<const float> x, Norm norm, const float* terms, const float* upstream,
                       Pair<float> of_x, float* gradients, Team team);

}  // namespace tcd
