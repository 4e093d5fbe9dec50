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
    Index fetched = 0;  // Of the next panels.
};

// Works down the rows with ROWS x PANELS panels' sums in registers, and then with fewer rows.
template <typename Set, int ROWS, int PANELS>
void multiply_rows(Work w, Index row) {
    constexpr int PARTS = PANEL / Set::LANES, WIDE = PANELS * PARTS;
    const Index size = panel_size(w.depth);
    // Each group of rows fetches a share of the next panels, which may lie past the end.
    const auto next = reinterpret_cast<std::uintptr_t>(w.panels + PANELS * size);
    const Index share = PANELS * size * ROWS / w.rows;
    for (; row + ROWS <= w.rows; row += ROWS) {
        typename Set::Integers sums[ROWS][WIDE] = {};
        const std::int16_t *a = w.a + row * w.depth, *b = w.panels;
        for (Index end = std::min(w.fetched + share, PANELS * size); w.fetched < end;
             w.fetched += 32)
            __builtin_prefetch(reinterpret_cast<const void*>(next + 2 * w.fetched), 0, 2);
#pragma GCC unroll 4
        for (Index k = 0; k < w.depth / 8 * 4; ++k, a += 2, b += 2 * PANEL) {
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

enum Kernel { NONE, PLAIN_AVX2, AVX_VNNI, AVX512_VNNI };

// Without VNNI, AVX-512's float32 products are as fast as its integer ones.
Kernel kernel() {
    static const Kernel chosen = [] {
        if (vectors() == AVX512) return __builtin_cpu_supports("avx512vnni") ? AVX512_VNNI : NONE;
        if (vectors() == AVX2) return has_avx_vnni() ? AVX_VNNI : PLAIN_AVX2;
        return NONE;
    }();
    return chosen;
}

}  // namespace

const char* integer_instructions() {
    constexpr const char* NAMES[] = {nullptr, "AVX2", "AVX-VNNI", "AVX-512 VNNI"};
    return NAMES[kernel()];
}

void pack_integers(const float* transposed, int depth, int columns, std::int16_t* panels) {
    std::vector<std::int16_t> rounded(depth);
    with_avx2([&] {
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
    auto with = [&](auto set) { multiply_with<decltype(set)>(m, rounded.data(), units.data()); };
    if (kernel() == AVX512_VNNI) return with_avx512([&] { with(Avx512Vnni{}); });
    if (kernel() == AVX_VNNI) return with_avx2([&] { with(AvxVnni{}); });
    with_avx2([&] { with(Avx2{}); });
}

}  // namespace tcd

#else

namespace tcd {

const char* integer_instructions() { return nullptr; }
void pack_integers(const float*, int, int, std::int16_t*) { throw std::logic_error("x86-64 only"); }
void multiply(const IntegerProduct&) { throw std::logic_error("x86-64 only"); }

}  // namespace tcd
#endif
