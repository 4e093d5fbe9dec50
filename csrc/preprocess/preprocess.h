// The paper's preprocessing, on stacks of row-major float32 slices.
#pragma once

#include <array>

#include "image.h"

namespace tcd {

struct Slab {
    const float* values;
    int slices;
    Size size;

    const float* slice(int index) const { return values + index * size.pixels(); }
};

struct SoftMask {
    float sigma;        // Of G, in pixels.
    float threshold;    // Content is where G * I exceeds this, holes filled.
    float feather;      // Standard deviation that turns the content into alpha, in pixels.
    float attenuation;  // Gamma.
};

struct Roi {
    float sigma;       // Smoothing before the threshold, in pixels.
    double fraction;   // Each slice's threshold keeps this share of its pixels.
    double agreement;  // Share of the masks, mirrored ones included, that must hold a pixel.
    int buffer;        // Dilations from the striatum to the edge of its buffer.
    std::array<float, 3> weights;  // Striatum, buffer, the rest.
};

// Eq. 1: out = alpha I + (1 - alpha) gamma (G * I). `out` has the slab's shape.
void soft_mask(Slab slab, SoftMask settings, int threads, float* out);

// Eq. 2 and the buffer, as one weight a pixel. `out` has the shape of one slice.
void roi_weights(Slab slab, Roi settings, int threads, float* out);

}  // namespace tcd
