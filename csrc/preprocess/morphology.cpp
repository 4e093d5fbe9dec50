#include "morphology.h"

#include <algorithm>
#include <utility>

namespace tcd {
namespace {

void any_of_three(const std::uint8_t* a, const std::uint8_t* b, const std::uint8_t* c,
                  std::uint8_t* __restrict out, int count) {
    for (int i = 0; i < count; ++i) out[i] = a[i] | b[i] | c[i];
}

void compare(const float* image, float threshold, std::uint8_t* __restrict out, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) out[i] = image[i] > threshold;
}

Mask invert(Mask mask) {
    for (auto& pixel : mask) pixel ^= 1;
    return mask;
}

}  // namespace

Mask above(const std::vector<float>& image, float threshold) {
    Mask mask(image.size());
    vectorised<compare>(image.data(), threshold, mask.data(), image.size());
    return mask;
}

Mask dilate(Mask mask, Size size, int iterations) {
    Mask grown(mask.size()), line(size.columns + 2);
    auto row_at = [&](int row) { return &mask[size.row_start(std::clamp(row, 0, size.rows - 1))]; };
    for (int i = 0; i < iterations; ++i) {
        for (int row = 0; row < size.rows; ++row) {
            vectorised<any_of_three>(row_at(row - 1), row_at(row), row_at(row + 1), &line[1],
                                     size.columns);
            vectorised<any_of_three>(&line[0], &line[1], &line[2], &grown[size.row_start(row)],
                                     size.columns);
        }
        mask.swap(grown);
    }
    return mask;
}

Mask open(Mask mask, Size size) {
    Mask eroded = invert(dilate(invert(std::move(mask)), size, 1));
    return dilate(std::move(eroded), size, 1);
}

Mask connected(Mask mask, Size size, std::vector<Pixel> seeds) {
    Mask reached(mask.size());
    // A seed claims its whole run of set pixels, and seeds each run that touches it.
    while (!seeds.empty()) {
        const auto [row, column] = seeds.back();
        seeds.pop_back();
        std::uint8_t* line = &mask[size.row_start(row)];
        if (!line[column]) continue;
        int first = column, end = column + 1;
        while (first > 0 && line[first - 1]) --first;
        while (end < size.columns && line[end]) ++end;
        std::fill(line + first, line + end, 0);
        std::fill_n(&reached[size.row_start(row) + first], end - first, 1);
        for (int next : {row - 1, row + 1}) {
            if (next < 0 || next == size.rows) continue;
            const std::uint8_t* beside = &mask[size.row_start(next)];
            for (int i = first; i < end; ++i) {
                if (beside[i] && (i == first || !beside[i - 1])) seeds.push_back({next, i});
            }
        }
    }
    return reached;
}

Mask fill_holes(Mask mask, Size size) {
    std::vector<Pixel> border;
    for (int row = 0; row < size.rows; ++row) {
        for (int column : {0, size.columns - 1}) border.push_back({row, column});
    }
    for (int column = 0; column < size.columns; ++column) {
        for (int row : {0, size.rows - 1}) border.push_back({row, column});
    }
    return invert(connected(invert(std::move(mask)), size, std::move(border)));
}

}  // namespace tcd
