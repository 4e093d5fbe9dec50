#include "winograd.h"

#include "integers.h"
#include "transforms.h"

namespace tcd {
namespace {

// A block's planes should stay in a core's own cache. But a product must be long enough to repay
// reading and repacking its weight, which matters more in a wide layer.
constexpr Index BLOCK_VALUES = 128 * 1024;
constexpr int MOST_TILES = 128;

int divide_up(Index a, Index b) { return static_cast<int>((a + b - 1) / b); }

// How a layer's strips are cut into blocks, and who works on them.
struct Plan {
    int strips, across, blocks;
    // Each thread takes whole blocks, so planes never cross between caches. With too few tiles for
    // that, all threads share one block at a time and split its products by plane.
    bool shared;

    Plan(const Convolution& layer, int threads) {
        const Output out = layer.result(nullptr);
        const int channels = layer.x.channels() + layer.outputs;
        const int efficient = std::min(MOST_TILES, channels);
        const Index tiles = std::max<Index>(BLOCK_VALUES / (layer.planes() * channels), efficient);
        strips = out.samples * out.strips();
        across = divide_up(out.width, STRIP);
        shared = Index{strips} * across < Index{threads} * efficient;
        const int workers = shared ? 1 : threads;
        const int rounds = std::max<Index>(Index{strips} * across / (tiles * workers), 1);
        blocks = std::min(rounds * workers, strips);
    }

    Block block(Index number, bool upsampled) const {
        const int first = number * strips / blocks, count = (number + 1) * strips / blocks - first;
        return {first, count, count * across, upsampled};
    }
};

// A block's planes before and after the products, in memory that its thread keeps.
struct Planes {
    float *inputs, *outputs;
    Index input_step, output_step;

    Planes(const Convolution& layer, Block block)
        : input_step(plane_step(block, layer.x.channels())),
          output_step(plane_step(block, layer.outputs)) {
        inputs = thread_scratch<Planes>(layer.planes() * (input_step + output_step));
        outputs = inputs + layer.planes() * input_step;
    }
};

}  // namespace

void convolve(Convolution layer, Weights weight, const float* bias, const float* residual,
              float* out, float* moments, Team team) {
    const Plan plan(layer, team.threads);
    const Team alone{1}, inner = plan.shared ? team : alone;
    const int inputs = layer.x.channels(), outputs = layer.outputs;
    parallel_for(plan.blocks, plan.shared ? alone : team, [&](int number) {
        const Block block = plan.block(number, layer.upsampled);
        const Planes planes(layer, block);
        winograd_input(layer.x, layer.terms, block, planes.inputs, inner);
        parallel_for(layer.planes(), inner, [&](Index p) {
            const float* a = planes.inputs + p * planes.input_step;
            float* c = planes.outputs + p * planes.output_step;
            if (weight.integers) {
                const std::int16_t* b = weight.integers + p * outputs / PANEL * panel_size(inputs);
                multiply(IntegerProduct{a, b, c, block.tiles, inputs, outputs});
            } else {
                const float* b = weight.floats + p * inputs * outputs;
                multiply({a, b, c, block.tiles, inputs, outputs}, layer.gemm);
            }
        });
        winograd_output(planes.outputs, block, bias, residual, layer.result(out), moments, inner);
    });
}

int gradient_parts(Convolution layer, int threads) {
    const Plan plan(layer, threads);
    return plan.shared ? 1 : std::min(threads, plan.blocks);
}

void parameter_gradients(Convolution layer, const float* upstream, float* parts, Team team) {
    const Plan plan(layer, team.threads);
    const Team inner = plan.shared ? team : Team{1};
    const int inputs = layer.x.channels(), outputs = layer.outputs;
    const int count = gradient_parts(layer, team.threads);
    const Index size = Index{inputs} * outputs;
    const Output shape = layer.result(nullptr);
    const Input above{upstream, shape.samples, shape.height, shape.width, outputs};
    // A part has fixed blocks, so the sums do not depend on which thread is faster.
    parallel_for(count, team, [&](Index part) {
        float* of_weight = parts + part * (layer.planes() * size + outputs);
        float* of_bias = of_weight + layer.planes() * size;
        std::fill_n(of_bias, outputs, 0.f);
        const Index first = part * plan.blocks / count, last = (part + 1) * plan.blocks / count;
        for (Index number = first; number < last; ++number) {
            const Block block = plan.block(number, layer.upsampled);
            const Planes planes(layer, block);
            winograd_input(layer.x, layer.terms, block, planes.inputs, inner);
            winograd_upstream(above, block, planes.outputs, inner);
            parallel_for(layer.planes(), inner, [&](Index p) {
                multiply(
                    {planes.inputs + p * planes.input_step, planes.outputs + p * planes.output_step,
                     of_weight + p * size, inputs, block.tiles, outputs, number > first, true},
                    layer.gemm);
            });
            // The plane of the points (1, 1) holds each tile's sum.
            const float* sums = planes.outputs + (7 - layer.upsampled) * planes.output_step;
            for (Index tile = 0; tile < block.tiles; ++tile) {
                for (int c = 0; c < outputs; ++c) of_bias[c] += sums[tile * outputs + c];
            }
        }
    });
}

}  // namespace tcd
