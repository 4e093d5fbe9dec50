#include "product.h"

#include "../vectorised.h"
#include "integers.h"

#if defined(__x86_64__)
#include "float_vectors.h"
#endif

namespace tcd {
namespace {

constexpr int POINTWISE_PIXELS = 192;  // In one thread's product.

#if defined(__x86_64__)
constexpr int PANEL_DEPTH = 256;

// A piece of b, copied to where it is contiguous, and the parts of a and c that go with it.
struct Panel {
    const float *a, *b;
    float* c;
    Index row_step, depth_step, columns;
    int rows, depth;
    bool added;
    int last;             // The lanes in use of a row's last vector.
    std::uintptr_t next;  // The piece of b to fetch meanwhile. It may lie past the end.
};

// Works down the rows with ROWS x WIDE vectors of c in registers, and then with fewer.
template <typename Set, int ROWS, int WIDE>
void multiply_rows(const Panel& p, int row) {
    constexpr int LANES = Set::LANES, LINES = (WIDE * LANES + 15) / 16;
    for (; row + ROWS <= p.rows; row += ROWS) {
        typename Set::Floats sums[ROWS][WIDE] = {};
        const float *a = p.a + row * p.row_step, *b = p.b;
        std::uintptr_t ahead = p.next + row / ROWS % LINES * 64;
#pragma GCC unroll 2
        for (int k = 0; k < p.depth; ++k, a += p.depth_step, b += WIDE * LANES) {
            __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
            ahead += p.columns * sizeof(float);
#pragma GCC unroll 12
            for (int i = 0; i < ROWS; ++i) {
#pragma GCC unroll 4
                for (int j = 0; j < WIDE; ++j)
                    Set::add_product(sums[i][j], a[i * p.row_step], b + j * LANES);
            }
        }
#pragma GCC unroll 12
        for (int i = 0; i < ROWS; ++i) {
#pragma GCC unroll 4
            for (int j = 0; j < WIDE; ++j) {
                float* c = p.c + (row + i) * p.columns + j * LANES;
                const int lanes = j + 1 < WIDE ? LANES : p.last;
                typename Set::Floats held = {};
                if (p.added) Set::load(held, c, lanes);
                Set::store(c, sums[i][j] += held, lanes);
            }
        }
    }
    if constexpr (ROWS > 1) multiply_rows<Set, ROWS * 2 / 3, WIDE>(p, row);
}

template <typename Set, int WIDE>
void multiply_panel(Panel p, int vectors) {
    if constexpr (WIDE > 1) {
        if (vectors < WIDE) return multiply_panel<Set, WIDE - 1>(p, vectors);
    }
    typename Set::Floats copy[PANEL_DEPTH][WIDE];
    for (int k = 0; k < p.depth; ++k) {
        for (int j = 0; j < WIDE; ++j) {
            const int lanes = j + 1 < WIDE ? Set::LANES : p.last;
            Set::load(copy[k][j], p.b + k * p.columns + j * Set::LANES, lanes);
        }
    }
    p.b = reinterpret_cast<const float*>(copy);
    multiply_rows<Set, (2 * WIDE > Set::WIDEST ? 6 : 8), WIDE>(p, 0);
}

template <typename Set>
void multiply_with(const Product& m) {
    constexpr int PANEL_COLUMNS = Set::WIDEST * Set::LANES;
    const Index row_step = m.transposed ? 1 : m.depth, depth_step = m.transposed ? m.rows : 1;
    for (Index k = 0; k < m.depth; k += PANEL_DEPTH) {
        const int depth = std::min<Index>(PANEL_DEPTH, m.depth - k);
        for (int at = 0; at < m.columns; at += PANEL_COLUMNS) {
            const int count = std::min(PANEL_COLUMNS, m.columns - at);
            const float* b = m.b + k * m.columns + at;
            const Index onward = at + count < m.columns ? count : Index{depth} * m.columns - at;
            multiply_panel<Set, Set::WIDEST>(
                {m.a + k * depth_step, b, m.c + at, row_step, depth_step, m.columns, m.rows, depth,
                 m.added || k > 0, (count - 1) % Set::LANES + 1,
                 reinterpret_cast<std::uintptr_t>(b + onward)},
                (count - 1) / Set::LANES + 1);
        }
    }
}
#endif

}  // namespace

void multiply(const Product& m, Gemm gemm) {
#if defined(__x86_64__)
    if (vectors() == AVX512) return with_avx512([&] { multiply_with<Avx512Floats>(m); });
    if (vectors() == AVX2) return with_avx2([&] { multiply_with<Avx2Floats>(m); });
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
