#include "preprocess.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <vector>

#include "../parallel.h"
#include "gaussian.h"
#include "morphology.h"

namespace tcd {
namespace {

void composite(const float* image, const float* smooth, const float* alpha, float attenuation,
               float* __restrict out, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
        out[i] = alpha[i] * image[i] + (1 - alpha[i]) * attenuation * smooth[i];
    }
}

void add_with_mirror(const std::uint8_t* line, int* __restrict votes, int count) {
    for (int i = 0; i < count; ++i) votes[i] += line[i] + line[count - 1 - i];
}

int count_up_to(const float* values, int count, float limit) {
    int total = 0;
    for (int i = 0; i < count; ++i) total += values[i] <= limit;
    return total;
}

// The value at a quantile, rounding its rank down. Counting is vectorised and sorting is not, so
// bisection among a sample of the values first brackets the answer.
float quantile(const std::vector<float>& values, double share) {
    const int count = static_cast<int>(values.size());
    const int rank = static_cast<int>(share * (count - 1));
    float low = -std::numeric_limits<float>::infinity(), high = -low;
    int below = 0;
    for (int i = 0; i < count; i += 31) {
        if (values[i] <= low || values[i] >= high) continue;
        const int up_to = vectorised<count_up_to>(values.data(), count, values[i]);
        if (up_to <= rank) {
            low = values[i], below = up_to;
        } else {
            high = values[i];
        }
    }
    std::vector<float> near;
    for (float value : values) {
        if (!((value <= low) | (value > high))) near.push_back(value);
    }
    std::nth_element(near.begin(), near.begin() + (rank - below), near.end());
    return near[rank - below];
}

// The pixel with the most uptake over all slices, in the middle half of the rows and columns.
Pixel hottest(Slab slab) {
    const Size size = slab.size;
    std::vector<float> uptake(size.pixels());
    for (int index = 0; index < slab.slices; ++index) {
        std::transform(uptake.begin(), uptake.end(), slab.slice(index), uptake.begin(),
                       std::plus<>());
    }
    Pixel best{size.rows / 4, size.columns / 4};
    for (int row = size.rows / 4; row < size.rows - size.rows / 4; ++row) {
        for (int column = size.columns / 4; column < size.columns - size.columns / 4; ++column) {
            if (uptake[size.index({row, column})] > uptake[size.index(best)]) best = {row, column};
        }
    }
    return best;
}

}  // namespace

void soft_mask(Slab slab, SoftMask settings, int threads, float* out) {
    const Size size = slab.size;
    const Gaussian blur(settings.sigma), feather(settings.feather);
    parallel_for(slab.slices, {threads}, [&](int index) {
        const auto smooth = blur(slab.slice(index), size);
        const Mask content = fill_holes(above(smooth, settings.threshold), size);
        const auto alpha = feather(std::vector<float>(content.begin(), content.end()).data(), size);
        vectorised<composite>(slab.slice(index), smooth.data(), alpha.data(), settings.attenuation,
                              out + index * size.pixels(), size.pixels());
    });
}

void roi_weights(Slab slab, Roi settings, int threads, float* out) {
    const Size size = slab.size;
    const Gaussian blur(settings.sigma);
    std::vector<Mask> masks(slab.slices);
    parallel_for(slab.slices, {threads}, [&](int index) {
        const auto smooth = blur(slab.slice(index), size);
        masks[index] = open(above(smooth, quantile(smooth, 1 - settings.fraction)), size);
    });

    // Every step above commutes with a flip, so the mirrored view's mask is the mask mirrored.
    std::vector<int> votes(size.pixels());
    for (const Mask& mask : masks) {
        for (int row = 0; row < size.rows; ++row) {
            vectorised<add_with_mirror>(&mask[size.row_start(row)], &votes[size.row_start(row)],
                                        size.columns);
        }
    }
    // Where one side has lost all binding, not even the peak is in enough masks. The agreement is
    // then taken among the masks that hold the peak.
    const Pixel peak = hottest(slab), mirror{peak.row, size.columns - 1 - peak.column};
    const int at_peak = votes[size.index(peak)];
    double needed = 2 * slab.slices * settings.agreement;
    if (at_peak < needed) needed = std::max(at_peak, 1) * settings.agreement;
    Mask agreed(size.pixels());
    std::transform(votes.begin(), votes.end(), agreed.begin(),
                   [&](int count) { return count >= needed; });
    // Slices also agree on the odd patch of cortex; those islands are not striatum.
    const Mask striatum = connected(agreed, size, {peak, mirror});
    const Mask buffered = dilate(striatum, size, settings.buffer);
    for (std::size_t i = 0; i < size.pixels(); ++i) {
        out[i] = settings.weights[2 - buffered[i] - striatum[i]];
    }
}

}  // namespace tcd
