// The few vector operations of product.cpp, once for each set of x86-64 instructions.
//
// WIDEST is how many vectors of a row fit in registers, six rows at a time. Loads and stores touch
// the first `lanes` values alone.
#pragma once

#include "../vectorised.h"

namespace tcd {

struct Avx2Floats {
    using Floats = __m256;
    static constexpr int LANES = 8, WIDEST = 2;

    TCD_AVX2 static void add_product(Floats& sum, float factor, const float* aligned) {
        sum = _mm256_fmadd_ps(_mm256_set1_ps(factor), _mm256_load_ps(aligned), sum);
    }
    TCD_AVX2 static void load(Floats& to, const float* from, int lanes) {
        to = lanes == LANES ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first(lanes));
    }
    TCD_AVX2 static void store(float* to, const Floats& from, int lanes) {
        lanes == LANES ? _mm256_storeu_ps(to, from) : _mm256_maskstore_ps(to, first(lanes), from);
    }
    TCD_AVX2 static __m256i first(int lanes) {
        return _mm256_cmpgt_epi32(_mm256_set1_epi32(lanes),
                                  _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    }
};

struct Avx512Floats {
    using Floats = __m512;
    static constexpr int LANES = 16, WIDEST = 4;

    TCD_AVX512 static void add_product(Floats& sum, float factor, const float* aligned) {
        sum = _mm512_fmadd_ps(_mm512_set1_ps(factor), _mm512_load_ps(aligned), sum);
    }
    TCD_AVX512 static void load(Floats& to, const float* from, int lanes) {
        to = _mm512_maskz_loadu_ps((1 << lanes) - 1, from);
    }
    TCD_AVX512 static void store(float* to, const Floats& from, int lanes) {
        _mm512_mask_storeu_ps(to, (1 << lanes) - 1, from);
    }
};

}  // namespace tcd
