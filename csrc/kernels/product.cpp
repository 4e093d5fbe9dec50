#include "product.h"

#include "../vectorised.h"
#include "integers.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace tcd {
namespace {

constexpr int POINTWISE_PIXELS = 192;  // In one thread's product.

#if defined(__x86_64__)
constexpr int LANES = 16, PANEL_COLUMNS = 4 * LANES, PANEL_DEPTH = 256;

// A piece of b, copied to where it is contiguous, and the parts of a and c that go with it.
struct Panel {
    const float *a, *b;
    float* c;
    Index row_step, depth_step, columns;
    int rows, depth;
    bool added;
    __mmask16 last;       // The lanes in use of a row's last vector.
    std::uintptr_t next;  // The piece of b to fetch meanwhile. It may lie past the end.
};

// Works down the rows with ROWS x WIDE vectors of c in registers, and then with fewer.
template <int ROWS, int WIDE>
TCD_AVX512 void multiply_rows(const Panel& p, int row) {
    for (; row + ROWS <= p.rows; row += ROWS) {
        __m512 sums[ROWS][WIDE] = {};
        const float *a = p.a + row * p.row_step, *b = p.b;
        std::uintptr_t ahead = p.next + row / ROWS % WIDE * LANES * sizeof(float);
        for (int k = 0; k < p.depth; ++k, a += p.depth_step, b += WIDE * LANES) {
            __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
            ahead += p.columns * sizeof(float);
#pragma GCC unroll 12
            for (int i = 0; i < ROWS; ++i) {
                const __m512 factor = _mm512_set1_ps(a[i * p.row_step]);
#pragma GCC unroll 4
                for (int j = 0; j < WIDE; ++j)
                    sums[i][j] = _mm512_fmadd_ps(factor, _mm512_load_ps(b + j * LANES), sums[i][j]);
            }
        }
#pragma GCC unroll 12
        for (int i = 0; i < ROWS; ++i) {
#pragma GCC unroll 4
            for (int j = 0; j < WIDE; ++j) {
                float* c = p.c + (row + i) * p.columns + j * LANES;
                const __mmask16 lanes = j + 1 < WIDE ? 0xffff : p.last;
                const __m512 held = p.added ? _mm512_maskz_loadu_ps(lanes, c) : __m512{};
                _mm512_mask_storeu_ps(c, lanes, held + sums[i][j]);
            }
        }
    }
    if constexpr (ROWS > 1) multiply_rows<ROWS * 2 / 3, WIDE>(p, row);
}

template <int WIDE>
TCD_AVX512 void multiply_panel(Panel p) {
    alignas(64) float copy[PANEL_DEPTH * WIDE * LANES];
    for (int k = 0; k < p.depth; ++k) {
        for (int j = 0; j < WIDE; ++j) {
            const float* from = p.b + k * p.columns + j * LANES;
            _mm512_store_ps(copy + (k * WIDE + j) * LANES,
                            _mm512_maskz_loadu_ps(j + 1 < WIDE ? 0xffff : p.last, from));
        }
    }
    p.b = copy;
    multiply_rows<(WIDE > 2 ? 6 : 8), WIDE>(p, 0);
}

void multiply_avx512(const Product& m) {
    constexpr void (*BY_WIDTH[])(Panel) = {multiply_panel<1>, multiply_panel<2>, multiply_panel<3>,
                                           multiply_panel<4>};
    const Index row_step = m.transposed ? 1 : m.depth, depth_step = m.transposed ? m.rows : 1;
    for (Index k = 0; k < m.depth; k += PANEL_DEPTH) {
        const int depth = std::min<Index>(PANEL_DEPTH, m.depth - k);
        for (int at = 0; at < m.columns; at += PANEL_COLUMNS) {
            const int count = std::min(PANEL_COLUMNS, m.columns - at);
            const float* b = m.b + k * m.columns + at;
            const Index onward = at + count < m.columns ? count : Index{depth} * m.columns - at;
            const auto last = static_cast<__mmask16>(0xffff >> (-count & (LANES - 1)));
            BY_WIDTH[(count - 1) / LANES]({m.a + k * depth_step, b, m.c + at, row_step, depth_step,
                                           m.columns, m.rows, depth, m.added || k > 0, last,
                                           reinterpret_cast<std::uintptr_t>(b + onward)});
        }
    }
}
#endif

}  // namespace

void multiply(const Product& m, Gemm gemm) {
#if defined(__x86_64__)
    if (vectors() == AVX512) return multiply_avx512(m);
#endif
    const float one = 1, kept = m.added;
    gemm("N", m.transposed ? "T" : "N", &m.columns, &m.rows, &m.depth, &one, m.b, &m.columns, m.a,
         m.transposed ? &m.rows : &m.depth, &kept, m.c, &m.columns);
}

void pointwise(Pair<const float> x, Weights weight, Output out, Gemm gemm, Team team) {
    const int pixels = out.samples * out.height * out.width;
    parallel_for((pixels + POINTWISE_PIXELS - 1) / POINTWISE_PIXELS, team, [&](Index block) {
        const Index first = block * POINTWISE_PIXELS;
        const int rows = std::min<Index>(POINTWISE_PIXELS, pixels - first);
        if (weight.integers) {
            return multiply(IntegerProduct{x.first.data + first * x.first.channels, weight.integers,
                                           out.data + first * out.channels, rows, x.first.channels,
                                           out.channels, x.second.data + first * x.second.channels,
                                           x.second.channels});
        }
        Index done = 0;
        for (const Input& source : {x.first, x.second}) {
            if (!source.channels) continue;
            multiply(
                {source.data + first * source.channels, weight.floats + done * out.channels,
                 out.data + first * out.channels, rows, source.channels, out.channels, done > 0},
                gemm);
            done += source.channels;
        }
    });
}

}  // namespace tcd
