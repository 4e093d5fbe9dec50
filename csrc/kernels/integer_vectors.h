// The few vector operations of integers.cpp, once for each set of x86-64 instructions.
//
// Sums are added in assembly. With intrinsics, GCC copies them between registers at every step,
// and AVX-VNNI would need a newer compiler.
#pragma once

#include <cpuid.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "../vectorised.h"

namespace tcd {

// oneDNN's own variable can hold the kernels to plain AVX2.
inline bool has_avx_vnni() {
    const char* most = std::getenv("ONEDNN_MAX_CPU_ISA");
    unsigned a, b, c, d;
    return !(most && std::string_view(most) == "AVX2") && __get_cpuid_count(7, 1, &a, &b, &c, &d) &&
           a >> 4 & 1;
}

inline std::int32_t pair_at(const std::int16_t* values) {
    std::int32_t pair;
    std::memcpy(&pair, values, sizeof pair);
    return pair;
}

struct Avx2 {
    using Integers = __m256i;
    static constexpr int LANES = 8, PANELS = 1;

    // The sum of squares and the largest magnitude of the runs of 16 values that it is given.
    struct Extent {
        __m256 sums[2] = {}, most = {};

        TCD_AVX2 void add(const float* x) {
            const __m256 low = _mm256_loadu_ps(x), high = _mm256_loadu_ps(x + 8);
            const __m256 sign = _mm256_set1_ps(-0.f);
            sums[0] += low * low, sums[1] += high * high;
            most = _mm256_max_ps(
                most, _mm256_max_ps(_mm256_andnot_ps(sign, low), _mm256_andnot_ps(sign, high)));
        }
        TCD_AVX2 float squares() const {
            const __m256 all = sums[0] + sums[1];
            __m128 x = _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
            x += _mm_movehl_ps(x, x);
            return x[0] + x[1];
        }
        TCD_AVX2 float largest() const {
            __m128 x = _mm_max_ps(_mm256_castps256_ps128(most), _mm256_extractf128_ps(most, 1));
            x = _mm_max_ps(x, _mm_movehl_ps(x, x));
            return x[0] > x[1] ? x[0] : x[1];
        }
    };

    // 16 values.
    TCD_AVX2 static void round(const float* x, float scale, std::int16_t* to) {
        const __m256i packed =
            _mm256_packs_epi32(_mm256_cvtps_epi32(scale * _mm256_loadu_ps(x)),
                               _mm256_cvtps_epi32(scale * _mm256_loadu_ps(x + 8)));
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm256_permute4x64_epi64(packed, 0xd8));
    }
    TCD_AVX2 static void load(Integers& to, const std::int16_t* pairs) {
        to = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(pairs));
    }
    TCD_AVX2 static void repeat(Integers& to, const std::int16_t* pair) {
        to = _mm256_set1_epi32(pair_at(pair));
    }
    TCD_AVX2 static void add_products(Integers& sum, const Integers& a, const Integers& b) {
        Integers products;
        asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+x"(sum), "=&x"(products) : "x"(a), "x"(b));
    }
    // `units` holds a float32 for each lane.
    TCD_AVX2 static void store(const Integers& sum, float unit, const std::int16_t* units,
                               float* to) {
        const __m256 columns = _mm256_loadu_ps(reinterpret_cast<const float*>(units));
        _mm256_storeu_ps(to, _mm256_cvtepi32_ps(sum) * columns * unit);
    }
};

struct AvxVnni : Avx2 {
    TCD_AVX2 static void add_products(Integers& sum, const Integers& a, const Integers& b) {
        asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    }
};

struct Avx512Vnni {
    using Integers = __m512i;
    static constexpr int LANES = 16, PANELS = 4;

    struct Extent {
        __m512 sums = {}, most = {};

        TCD_AVX512 void add(const float* x) {
            const __m512 values = _mm512_loadu_ps(x);
            sums += values * values;
            most = _mm512_max_ps(most, _mm512_abs_ps(values));
        }
        TCD_AVX512 float squares() const { return _mm512_reduce_add_ps(sums); }
        TCD_AVX512 float largest() const { return _mm512_reduce_max_ps(most); }
    };

    TCD_AVX512 static void round(const float* x, float scale, std::int16_t* to) {
        const __m512i wide = _mm512_cvtps_epi32(scale * _mm512_loadu_ps(x));
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_cvtsepi32_epi16(wide));
    }
    TCD_AVX512 static void load(Integers& to, const std::int16_t* pairs) {
        to = _mm512_loadu_si512(pairs);
    }
    TCD_AVX512 static void repeat(Integers& to, const std::int16_t* pair) {
        to = _mm512_set1_epi32(pair_at(pair));
    }
    TCD_AVX512 static void add_products(Integers& sum, const Integers& a, const Integers& b) {
        asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    }
    TCD_AVX512 static void store(const Integers& sum, float unit, const std::int16_t* units,
                                 float* to) {
        _mm512_storeu_ps(to, _mm512_cvtepi32_ps(sum) * _mm512_loadu_ps(units) * unit);
    }
};

}  // namespace tcd
