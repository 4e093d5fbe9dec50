#include "adagn.h"

#include <cmath>
#include <vector>

#include "../vectorised.h"

namespace tcd {
namespace {

// Calls work(sample, first row, pixels, the strip's number among all) for every strip.
template <typename Work>
void for_strips(Input x, Team team, Work work) {
    parallel_for(x.samples * x.strips(), team, [&](int item) {
        const int strip = item % x.strips();
        const Index pixels = static_cast<Index>(x.strip_rows(strip)) * x.width;
        vectorised([&] { work(item / x.strips(), STRIP * strip, pixels, Index{item}); });
    });
}

// One sample's mean and variance for each channel, from those of its strips.
void merge_strips(Input moments, int sample, double* mean, double* variance) {
    const int channels = moments.channels;
    const float* first = moments.data + Index{2} * sample * moments.strips() * channels;
    for (int strip = 0; strip < moments.strips(); ++strip) {
        const float* own = first + 2 * strip * channels;
        const double share = 1.0 * moments.strip_rows(strip) / moments.height;
        const double per_pixel = 1.0 / moments.height / moments.width;
        for (int c = 0; c < channels; ++c) {
            mean[c] += share * own[c];
            variance[c] += share * own[c] * own[c] + per_pixel * own[channels + c];
        }
    }
    for (int c = 0; c < channels; ++c) variance[c] -= mean[c] * mean[c];
}

float modulation_gain(Norm norm, int sample, int channels, int c) {
    return norm.modulation ? 1 + norm.modulation[Index{2} * sample * channels + c] : 1;
}

// Leaves the gradient at SiLU's input in `of_x`, with its sum and its sum against x - CENTRE.
void through_silu(Pair<const float> x, int sample, const float* terms, const float* upstream,
                  Pair<float> of_x, double* plain, double* weighted) {
    const int channels = x.channels();
    x.for_chunks([&](Input source, int own, int at, int count) {
        const Output target = at < x.first.channels ? of_x.first : of_x.second;
        const float *scale = terms + SCALE * channels + at, *shift = terms + SHIFT * channels + at;
        const float* centre = terms + CENTRE * channels + at;
        for (int row = 0; row < source.height; ++row) {
            float sum[CHUNK] = {}, product[CHUNK] = {};
            for (int column = 0; column < source.width; ++column) {
                const float* value = source.pixel(sample, row, column) + own;
                const float* above =
                    upstream + (Index{row} * source.width + column) * channels + at;
                float* below = target.pixel(sample, row, column) + own;
#pragma omp simd
                for (int c = 0; c < count; ++c) {
                    const float z = scale[c] * value[c] + shift[c], gate = sigmoid(z);
                    const float slope = above[c] * gate * (1 + z * (1 - gate));
                    below[c] = slope;
                    sum[c] += slope;
                    product[c] += slope * (value[c] - centre[c]);
                }
            }
            for (int c = 0; c < count; ++c) {
                plain[at + c] += sum[c];
                weighted[at + c] += product[c];
            }
        }
    });
}

// of_x = SCALE * of_x - offset - pull * (x - CENTRE): what the group's mean and variance take back.
void through_norm(Pair<const float> x, int sample, const float* terms, const float* offset,
                  const float* pull, Pair<float> of_x) {
    const Index pixels = static_cast<Index>(x.first.height) * x.first.width;
    const float *scale = terms + SCALE * x.channels(), *centre = terms + CENTRE * x.channels();
    x.for_chunks([&](Input source, int own, int at, int count) {
        const float* value = source.pixel(sample, 0, 0) + own;
        float* below = (at < x.first.channels ? of_x.first : of_x.second).pixel(sample, 0, 0) + own;
        for (Index pixel = 0; pixel < pixels; ++pixel) {
#pragma omp simd
            for (int c = 0; c < count; ++c) {
                below[c] = scale[at + c] * below[c] - offset[at + c] -
                           pull[at + c] * (value[c] - centre[at + c]);
            }
            value += source.channels;
            below += source.channels;
        }
    });
}

}  // namespace

void residual_add(Input x, const float* bias, const float* residual, float* out, float* moments,
                  Team team) {
    const int channels = x.channels;
    for_strips(x, team, [&](int sample, int row, Index pixels, Index item) {
        const Index start = x.pixel(sample, row, 0) - x.data;
        for (Index at = start; at < start + pixels * channels; at += channels) {
#pragma omp simd
            for (int c = 0; c < channels; ++c) out[at + c] = x.data[at + c] + bias[c];
        }
        if (residual) {
#pragma omp simd
            for (Index at = start; at < start + pixels * channels; ++at) out[at] += residual[at];
        }
        measure(out + start, pixels, channels, moments + 2 * item * channels);
    });
}

void measure_all(Input x, float* moments, Team team) {
    for_strips(x, team, [&](int sample, int row, Index pixels, Index item) {
        measure(x.pixel(sample, row, 0), pixels, x.channels, moments + 2 * item * x.channels);
    });
}

void norm_terms(Pair<const float> moments, Norm norm, float* terms, Team team) {
    const int channels = moments.channels(), size = channels / norm.groups;
    std::vector<double> merged(Index{2} * moments.first.samples * channels);
    parallel_for(moments.first.samples, team, [&](int sample) {
        double *mean = &merged[Index{2} * sample * channels], *variance = mean + channels;
        const int split = moments.first.channels;
        merge_strips(moments.first, sample, mean, variance);
        if (split < channels) merge_strips(moments.second, sample, mean + split, variance + split);
        auto added = [&](int c) { return norm.input_bias ? norm.input_bias[c] : 0.0; };
        float* own = terms + Index{TERMS} * sample * channels;
        for (int first = 0; first < channels; first += size) {
            double level = 0, spread = 0;
            for (int c = first; c < first + size; ++c) level += (mean[c] + added(c)) / size;
            for (int c = first; c < first + size; ++c) {
                const double apart = mean[c] + added(c) - level;
                spread += (variance[c] + apart * apart) / size;
            }
            const double inverse_sd = 1 / std::sqrt(std::max(spread, 0.0) + norm.eps);
            for (int c = first; c < first + size; ++c) {
                const double gain = modulation_gain(norm, sample, channels, c);
                const double lift =
                    norm.modulation ? norm.modulation[(2 * Index{sample} + 1) * channels + c] : 0;
                const float scale = inverse_sd * norm.weight[c] * gain;
                own[SCALE * channels + c] = scale;
                own[SHIFT * channels + c] = norm.bias[c] * gain + lift - (level - added(c)) * scale;
                own[CENTRE * channels + c] = level - added(c);
                own[INVERSE_SD * channels + c] = inverse_sd;
                own[MEAN * channels + c] = mean[c];
            }
        }
    });
}

void activate(Pair<const float> x, const float* terms, float* out, Team team) {
    const int channels = x.channels();
    const Output y{out, x.first.samples, x.first.height, x.first.width, channels};
    for_strips(x.first, team, [&](int sample, int row, Index pixels, Index) {
        x.for_chunks([&](Input source, int own, int at, int count) {
            const float* scale = terms + (Index{TERMS} * sample + SCALE) * channels + at;
            const float* shift = terms + (Index{TERMS} * sample + SHIFT) * channels + at;
            const float* value = source.pixel(sample, row, 0) + own;
            float* result = y.pixel(sample, row, 0) + at;
            for (Index pixel = 0; pixel < pixels; ++pixel) {
#pragma omp simd
                for (int c = 0; c < count; ++c) result[c] = silu(scale[c] * value[c] + shift[c]);
                value += source.channels;
                result += channels;
            }
        });
    });
}

void activate_backward(Pair<const float> x, Norm norm, const float* terms, const float* upstream,
                       Pair<float> of_x, float* gradients, Team team) {
    const int channels = x.channels(), size = channels / norm.groups;
    const Index pixels = static_cast<Index>(x.first.height) * x.first.width;
    std::vector<double> sums(Index{2} * x.first.samples * channels);
    std::vector<float> returns(sums.size());
    parallel_for(x.first.samples, team, [&](int sample) {
        const float* own = terms + Index{TERMS} * sample * channels;
        double *plain = &sums[Index{2} * sample * channels], *weighted = plain + channels;
        float *offset = &returns[Index{2} * sample * channels], *pull = offset + channels;
        const float* above = upstream + sample * pixels * channels;
        vectorised([&] { through_silu(x, sample, own, above, of_x, plain, weighted); });

        float* out = gradients + Index{GRADIENTS} * sample * channels;
        for (int first = 0; first < channels; first += size) {
            const double inverse_sd = own[INVERSE_SD * channels + first];
            double by_mean = 0, by_variance = 0;
            for (int c = first; c < first + size; ++c) {
                by_mean += own[SCALE * channels + c] * plain[c] / (size * pixels);
                by_variance += own[SCALE * channels + c] * weighted[c] / (size * pixels);
            }
            by_variance *= inverse_sd * inverse_sd;
            for (int c = first; c < first + size; ++c) {
                const double gain = modulation_gain(norm, sample, channels, c);
                const double normalised = weighted[c] * inverse_sd;
                const double apart = own[MEAN * channels + c] - own[CENTRE * channels + c];
                offset[c] = by_mean;
                pull[c] = by_variance;
                out[OF_SCALE * channels + c] =
                    norm.weight[c] * normalised + norm.bias[c] * plain[c];
                out[OF_SHIFT * channels + c] = plain[c];
                out[OF_WEIGHT * channels + c] = gain * normalised;
                out[OF_BIAS * channels + c] = gain * plain[c];
                out[OF_INPUT_BIAS * channels + c] =
                    own[SCALE * channels + c] * plain[c] - pixels * (by_mean + by_variance * apart);
            }
        }
        vectorised([&] { through_norm(x, sample, own, offset, pull, of_x); });
    });
}

}  // namespace tcd
