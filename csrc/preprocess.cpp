#include "preprocess.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "gaussian.h"
#include "morphology.h"
#include "parallel.h"

namespace tcd {
namespace {

TCD_VECTORISED void composite(const float* image, const float* smooth, const float* alpha,
                              float attenuation, float* __restrict out, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
        out[i] = alpha[i] * image[i] + (1 - alpha[i]) * attenuation * smooth[i];
    }
}

TCD_VECTORISED void add_with_mirror(const std::uint8_t* line, int* __restrict votes, int count) {
    for (int i = 0; i < count; ++i) votes[i] += line[i] + line[count - 1 - i];
}

// The value at a quantile, rounding its rank down.
float quantile(std::vector<float> values, double share) {
    const auto nth = values.begin() + static_cast<std::ptrdiff_t>(share * (values.size() - 1));
    std::nth_element(values.begin(), nth, values.end());
    return *nth;
}

// The mask's pixel with the most uptake over all slices, and its mirror image.
std::vector<Pixel> hottest_pair(Slab slab, const Mask& mask) {
    std::size_t hottest = 0;
    double most = -std::numeric_limits<double>::infinity();
    for (std::size_t i = 0; i < mask.size(); ++i) {
        if (!mask[i]) continue;
        double uptake = 0;
        for (int index = 0; index < slab.slices; ++index) uptake += slab.slice(index)[i];
        if (uptake > most) most = uptake, hottest = i;
    }
    const int row = hottest / slab.size.columns, column = hottest % slab.size.columns;
    return {{row, column}, {row, slab.size.columns - 1 - column}};
}

}  // namespace

void soft_mask(Slab slab, SoftMask settings, int threads, float* out) {
    const Size size = slab.size;
    const Gaussian blur(settings.sigma), feather(settings.feather);
    parallel_for(slab.slices, threads, [&](int index) {
        const auto smooth = blur(slab.slice(index), size);
        const Mask content = fill_holes(above(smooth, settings.threshold), size);
        const auto alpha = feather(std::vector<float>(content.begin(), content.end()).data(), size);
        composite(slab.slice(index), smooth.data(), alpha.data(), settings.attenuation,
                  out + index * size.pixels(), size.pixels());
    });
}

void roi_weights(Slab slab, Roi settings, int threads, float* out) {
    const Size size = slab.size;
    const Gaussian blur(settings.sigma);
    std::vector<Mask> masks(slab.slices);
    parallel_for(slab.slices, threads, [&](int index) {
        const auto smooth = blur(slab.slice(index), size);
        masks[index] = open(above(smooth, quantile(smooth, 1 - settings.fraction)), size);
    });

    // Every step above commutes with a flip, so the mirrored view's mask is the mask mirrored.
    std::vector<int> votes(size.pixels());
    for (const Mask& mask : masks) {
        for (int row = 0; row < size.rows; ++row) {
            add_with_mirror(&mask[size.row_start(row)], &votes[size.row_start(row)], size.columns);
        }
    }
    const double needed = 2 * slab.slices * settings.agreement;
    Mask agreed(size.pixels());
    std::transform(votes.begin(), votes.end(), agreed.begin(),
                   [&](int count) { return count >= needed; });
    // Slices also agree on the odd patch of cortex; those islands are not striatum.
    const Mask striatum = connected(agreed, size, hottest_pair(slab, agreed));
    const Mask buffered = dilate(striatum, size, settings.buffer);
    for (std::size_t i = 0; i < size.pixels(); ++i) {
        out[i] = settings.weights[2 - buffered[i] - striatum[i]];
    }
}

}  // namespace tcd
