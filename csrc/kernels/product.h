// Matrix products on the calling thread, and the 1x1 convolution that is nothing more.
#pragma once

#include "../parallel.h"
#include "features.h"

namespace tcd {

// BLAS's sgemm_, which is column-major and takes every argument by address.
using Gemm = void (*)(const char*, const char*, const int*, const int*, const int*, const float*,
                      const float*, const int*, const float*, const int*, const float*, float*,
                      const int*);

// c = a b, all row-major and dense: (rows, depth) by (depth, columns).
struct Product {
    const float *a, *b;
    float* c;
    int rows, depth, columns;
    bool added = false;       // To what c holds.
    bool transposed = false;  // a is stored as (depth, rows).
};

// `gemm` is called only without AVX2. PyTorch's BLAS is slow on narrow matrices, and leaves AVX-512
// unused on AMD processors.
void multiply(const Product& product, Gemm gemm);

// Right matrices, one after another: in float32, or else as the panels of integers.h.
struct Weights {
    const float* floats;
    const std::int16_t* integers;
};

// `weight` is (channels of x, channels of out).
void pointwise(Pair<const float> x, Weights weight, Output out, Gemm gemm, Team team);

}  // namespace tcd
