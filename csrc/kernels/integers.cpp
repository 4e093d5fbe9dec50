#include "integers.h"

#include <cfloat>
#include <cmath>
#include <stdexcept>
#include <vector>

#include "../vectorised.h"

#if defined(__x86_64__)
#include "integer_vectors.h"

namespace tcd {
namespace {

constexpr float LONGEST = 46000, LARGEST = 32767;

// Rounds the values of two runs, one after the other, and returns the worth of an integer's unit.
template <typename Set>
float quantise(const float* first, int count, const float* second, int more, std::int16_t* to) {
    typename Set::Extent extent;
    for (int k = 0; k < count; k += PANEL) extent.add(first + k);
    for (int k = 0; k < more; k += PANEL) extent.add(second + k);
    // A square that underflows is under FLT_MIN, so this length is never too short.
    const float length = std::sqrt(extent.squares() + (count + more) * FLT_MIN);
    if (!(length <= FLT_MAX)) {
        std::fill_n(to, count + more, 0);
        return NAN;
    }
    const float unit = std::max(length * (1 / LONGEST), extent.largest() * (1 / LARGEST));
    const float scale = 1 / unit;
    for (int k = 0; k < count; k += PANEL) Set::round(first + k, scale, to + k);
    for (int k = 0; k < more; k += PANEL) Set::round(second + k, scale, to + count + k);
    return unit;
}

// Some neighbouring panels, all rows of the left matrix, and the result's columns for them.
struct Work {
    const std::int16_t *a, *panels;
    const float* units;
    float* c;
    Index rows, depth, columns;
};

// Works down the rows with ROWS x PANELS panels' sums in registers, and then with fewer rows.
template <typename Set, int ROWS, int PANELS>
void multiply_rows(const Work& w, Index row) {
    constexpr int PARTS = PANEL / Set::LANES, WIDE = PANELS * PARTS;
    const Index size = panel_size(w.depth);
    for (; row + ROWS <= w.rows; row += ROWS) {
        typename Set::Integers sums[ROWS][WIDE] = {};
        const std::int16_t *a = w.a + row * w.depth, *b = w.panels;
        // The panels that follow these are fetched meanwhile, a share for each group of rows.
        auto ahead = reinterpret_cast<std::uintptr_t>(b + (PANELS + row / ROWS % PANELS) * size);
        for (const std::int16_t* end = a + w.depth; a < end; a += 2, b += 2 * PANEL, ahead += 64) {
            __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);
            typename Set::Integers pairs[WIDE], factor;
#pragma GCC unroll 4
            for (int j = 0; j < WIDE; ++j)
                Set::load(pairs[j], b + j / PARTS * size + j % PARTS * 2 * Set::LANES);
#pragma GCC unroll 6
            for (int i = 0; i < ROWS; ++i) {
                Set::repeat(factor, a + i * w.depth);
#pragma GCC unroll 4
                for (int j = 0; j < WIDE; ++j) Set::add_products(sums[i][j], factor, pairs[j]);
            }
        }
#pragma GCC unroll 6
        for (int i = 0; i < ROWS; ++i) {
#pragma GCC unroll 4
            for (int j = 0; j < WIDE; ++j) {
                Set::store(sums[i][j], w.units[row + i],
                           b + j / PARTS * size + j % PARTS * 2 * Set::LANES,
                           w.c + (row + i) * w.columns + j * Set::LANES);
            }
        }
    }
    if constexpr (ROWS > 1) multiply_rows<Set, ROWS * 2 / 3, PANELS>(w, row);
}

template <typename Set, int PANELS>
void multiply_panels(Work w, Index column) {
    for (; column + PANELS * PANEL <= w.columns; column += PANELS * PANEL) {
        multiply_rows<Set, 6, PANELS>(w, 0);
        w.panels += PANELS * panel_size(w.depth);
        w.c += PANELS * PANEL;
    }
    if constexpr (PANELS > 1) multiply_panels<Set, PANELS / 2>(w, column);
}

template <typename Set>
void multiply_with(const IntegerProduct& m, std::int16_t* rounded, float* units) {
    const Index depth = m.depth + m.more_depth;
    for (Index row = 0; row < m.rows; ++row) {
        units[row] = quantise<Set>(m.a + row * m.depth, m.depth, m.more + row * m.more_depth,
                                   m.more_depth, rounded + row * depth);
    }
    multiply_panels<Set, Set::PANELS>({rounded, m.b, units, m.c, m.rows, depth, m.columns}, 0);
}

// One copy of all the above for each set of instructions.
#define TCD_MULTIPLY(name, target, Set)                                                       \
    target __attribute__((flatten)) void name(const IntegerProduct& m, std::int16_t* rounded, \
                                              float* units) {                                 \
        multiply_with<Set>(m, rounded, units);                                                \
    }
TCD_MULTIPLY(multiply_avx2, TCD_AVX2, Avx2)
TCD_MULTIPLY(multiply_avx_vnni, TCD_AVX2, AvxVnni)
TCD_MULTIPLY(multiply_avx512_vnni, TCD_AVX512, Avx512Vnni)

struct Kernel {
    const char* name;
    void (*multiply)(const IntegerProduct&, std::int16_t*, float*);
};

const Kernel& kernel() {
    static const Kernel chosen = []() -> Kernel {
        if (vectors() == AVX512 && __builtin_cpu_supports("avx512vnni"))
            return {"AVX-512 VNNI", multiply_avx512_vnni};
        if (vectors() != AVX2) return {};
        return has_avx_vnni() ? Kernel{"AVX-VNNI", multiply_avx_vnni}
                              : Kernel{"AVX2", multiply_avx2};
    }();
    return chosen;
}

}  // namespace

const char* integer_instructions() { return kernel().name; }

void pack_integers(const float* transposed, int depth, int columns, std::int16_t* panels) {
    std::vector<std::int16_t> rounded(depth);
    vectorised([&] {
        for (Index column = 0; column < columns; ++column) {
            const float unit =
                quantise<Avx2>(transposed + column * depth, depth, nullptr, 0, rounded.data());
            std::int16_t* to = panels + column / PANEL * panel_size(depth) + column % PANEL * 2;
            for (int k = 0; k < depth; k += 2) std::copy_n(&rounded[k], 2, to + k * PANEL);
            std::memcpy(to + depth * PANEL, &unit, sizeof unit);
        }
    });
}

void multiply(const IntegerProduct& m) {
    thread_local std::vector<std::int16_t> rounded;
    thread_local std::vector<float> units;
    const std::size_t size = Index{m.rows} * (m.depth + m.more_depth);
    rounded.resize(std::max(rounded.size(), size));
    units.resize(std::max<std::size_t>(units.size(), m.rows));
    kernel().multiply(m, rounded.data(), units.data());
}

}  // namespace tcd

#else

namespace tcd {

const char* integer_instructions() { return nullptr; }
void pack_integers(const float*, int, int, std::int16_t*) { throw std::logic_error("x86-64 only"); }
void multiply(const IntegerProduct&) { throw std::logic_error("x86-64 only"); }

}  // namespace tcd
#endif
