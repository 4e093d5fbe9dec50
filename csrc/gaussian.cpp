#include "gaussian.h"

#include <algorithm>
#include <cmath>

namespace tcd {
namespace {

// out = taps[0] * lines[0] + sum of taps[k] * (lines[-k] + lines[k]), over `count` pixels.
TCD_VECTORISED void blend_lines(const float* const* lines, const float* taps, int radius,
                                float* __restrict out, int count) {
    for (int i = 0; i < count; ++i) out[i] = taps[0] * lines[0][i];
    for (int k = 1; k <= radius; ++k) {
        const float* before = lines[-k];
        const float* after = lines[k];
        for (int i = 0; i < count; ++i) out[i] += taps[k] * (before[i] + after[i]);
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
        blend_lines(&rows[row + radius], taps_.data(), radius, line, size.columns);
        std::fill_n(padded.data(), radius, line[0]);
        std::fill_n(line + size.columns, radius, line[size.columns - 1]);
        blend_lines(&shifts[radius], taps_.data(), radius, &result[size.row_start(row)],
                    size.columns);
    }
    return result;
}

}  // namespace tcd
