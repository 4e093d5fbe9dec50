#include "gaussian.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace tcd {
namespace {

using Vector = float __attribute__((vector_size(32)));
constexpr int kBlock = 4 * sizeof(Vector) / sizeof(float);  // Pixels summed in registers at once.

// out = taps[0] * lines[0] + sum of taps[k] * (lines[-k] + lines[k]), for `Count` packs of pixels.
template <typename Pack, int Count>
[[gnu::always_inline]] inline void blend(const float* const* lines, const float* taps, int radius,
                                         float* out, int first) {
    constexpr int width = sizeof(Pack) / sizeof(float);
    Pack sums[Count] = {};
    for (int k = 0; k <= radius; ++k) {
        const float tap = k == 0 ? taps[0] / 2 : taps[k];
#pragma GCC unroll 4
        for (int i = 0; i < Count; ++i) {
            Pack before, after;
            std::memcpy(&before, lines[-k] + first + i * width, sizeof(Pack));
            std::memcpy(&after, lines[k] + first + i * width, sizeof(Pack));
            sums[i] += tap * (before + after);
        }
    }
#pragma GCC unroll 4
    for (int i = 0; i < Count; ++i) {
        const Pack sum = sums[i];
        std::memcpy(out + first + i * width, &sum, sizeof(Pack));
    }
}

// The last block overlaps the one before it, which is cheaper than a scalar tail.
void blend_lines(const float* const* lines, const float* taps, int radius, float* out, int count) {
    if (count < kBlock) {
        for (int i = 0; i < count; ++i) blend<float, 1>(lines, taps, radius, out, i);
        return;
    }
    for (int i = 0; i < count; i += kBlock) {
        blend<Vector, 4>(lines, taps, radius, out, std::min(i, count - kBlock));
    }
}

}  // namespace

Gaussian::Gaussian(float sigma) : taps_(static_cast<int>(4 * sigma + 0.5f) + 1) {
    double total = 0;
    for (std::size_t k = 0; k < taps_.size(); ++k) {
        taps_[k] = std::exp(-0.5 * (k / sigma) * (k / sigma));
        total += k == 0 ? taps_[k] : 2 * taps_[k];
    }
    for (float& tap : taps_) tap /= total;
}

std::vector<float> Gaussian::operator()(const float* image, Size size) const {
    const int radius = static_cast<int>(taps_.size()) - 1;
    std::vector<float> result(size.pixels());
    std::vector<float> padded(size.columns + 2 * radius);
    float* line = padded.data() + radius;

    std::vector<const float*> rows(size.rows + 2 * radius), shifts(2 * radius + 1);
    for (int row = -radius; row < size.rows + radius; ++row) {
        rows[row + radius] = image + size.row_start(std::clamp(row, 0, size.rows - 1));
    }
    for (int k = 0; k <= 2 * radius; ++k) shifts[k] = padded.data() + k;

    for (int row = 0; row < size.rows; ++row) {
        vectorised<blend_lines>(&rows[row + radius], taps_.data(), radius, line, size.columns);
        std::fill_n(padded.data(), radius, line[0]);
        std::fill_n(line + size.columns, radius, line[size.columns - 1]);
        vectorised<blend_lines>(&shifts[radius], taps_.data(), radius, &result[size.row_start(row)],
                                size.columns);
    }
    return result;
}

}  // namespace tcd
