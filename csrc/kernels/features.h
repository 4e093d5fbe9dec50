// Channels-last float32 activations, and what every kernel does to a pixel of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace tcd {

using Index = std::ptrdiff_t;

constexpr int STRIP = 4;   // Rows that are worked on, and measured, together: one row of tiles.
constexpr int CHUNK = 64;  // Channels that are held on the stack at once.

template <typename Value>
struct View {
    Value* data;
    int samples, height, width, channels;

    Value* pixel(int sample, int row, int column) const {
        return data + ((static_cast<Index>(sample) * height + row) * width + column) * channels;
    }
    int strips() const { return (height + STRIP - 1) / STRIP; }
    int strip_rows(int strip) const { return std::min(STRIP, height - STRIP * strip); }
};

using Input = View<const float>;
using Output = View<float>;

// Two tensors side by side along the channels. The second may have none.
template <typename Value>
struct Pair {
    View<Value> first, second;

    int channels() const { return first.channels + second.channels; }

    // Calls work(source, channel in it, channel in the pair, count) for each chunk of channels.
    template <typename Work>
    void for_chunks(Work work) const {
        for (int at = 0; at < channels();) {
            const View<Value>& source = at < first.channels ? first : second;
            const int own = at < first.channels ? at : at - first.channels;
            const int count = std::min(CHUNK, source.channels - own);
            work(source, own, at, count);
            at += count;
        }
    }
};

template <typename To, typename From>
To same_bits(From from) {
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

// log2(exp(-z)), held within 120 of zero by its bits. Comparing floats would compile to blends.
inline float sigmoid_exponent(float z) {
    const auto bits = same_bits<std::uint32_t>(-1.44269504f * z);
    const std::uint32_t size = bits & 0x7fffffff, most = same_bits<std::uint32_t>(120.f);
    return same_bits<float>((size < most ? size : most) | (bits & 0x80000000));
}

// To within 2e-7, in operations that vectorise.
inline float power_of_two(float t) {
    const float shifted = t + 12582912.f;  // 1.5 * 2^23: the low bits now hold round(t).
    const float f = t - (shifted - 12582912.f), square = f * f;
    const float whole = same_bits<float>((same_bits<std::uint32_t>(shifted) + 127) << 23);
    // 2^f on [-1/2, 1/2], interpolated at Chebyshev nodes.
    const float low = 1.00000008f + f * 0.693147188f, middle = 0.240221075f + f * 0.0555035711f;
    return whole * (low + square * (middle + square * (0.00967603192f + f * 0.00133908634f)));
}

// NaN stays NaN in z * sigmoid(z).
inline float sigmoid(float z) { return 1.f / (1.f + power_of_two(sigmoid_exponent(z))); }

inline float silu(float z) { return z * sigmoid(z); }

// `silu` in place. Three short loops overlap better in a core than one long chain of steps.
inline void silu_all(float* z, Index count) {
    alignas(64) float held[512];
    for (; count > 0; z += 512, count -= 512) {
        const int some = std::min<Index>(count, 512);
        for (int i = 0; i < some; ++i) held[i] = sigmoid_exponent(z[i]);
        for (int i = 0; i < some; ++i) held[i] = power_of_two(held[i]);
        for (int i = 0; i < some; ++i) z[i] /= 1.f + held[i];
    }
}

// Each channel's mean over `count` pixels, then its sum of squared deviations:
// moments[2][channels]. Sums are taken about the first pixel, so a large mean does not swamp the
// variance.
inline void measure(const float* pixels, Index count, int channels, float* moments) {
    float* __restrict sum = moments;
    float* __restrict squares = moments + channels;
    std::fill(moments, moments + 2 * channels, 0.f);
    Index done = 0;
    for (; done + 4 <= count; done += 4) {
        const float* x = pixels + done * channels;
#pragma omp simd
        for (int c = 0; c < channels; ++c) {
            const float p = x[c] - pixels[c], q = x[c + channels] - pixels[c];
            const float r = x[c + 2 * channels] - pixels[c], s = x[c + 3 * channels] - pixels[c];
            sum[c] += (p + q) + (r + s);
            squares[c] += (p * p + q * q) + (r * r + s * s);
        }
    }
    for (; done < count; ++done) {
        for (int c = 0; c < channels; ++c) {
            const float p = pixels[done * channels + c] - pixels[c];
            sum[c] += p;
            squares[c] += p * p;
        }
    }
    for (int c = 0; c < channels; ++c) {
        const float mean = sum[c] / count;
        squares[c] -= mean * sum[c];
        sum[c] = pixels[c] + mean;
    }
}

}  // namespace tcd
