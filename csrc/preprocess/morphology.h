// Binary morphology with a 3x3 square. Pixels beyond the border take no part.
#pragma once

#include <vector>

#include "image.h"

namespace tcd {

using Mask = std::vector<std::uint8_t>;  // Row-major; every value is 0 or 1.

Mask above(const std::vector<float>& image, float threshold);
Mask dilate(Mask mask, Size size, int iterations);
Mask open(Mask mask, Size size);

// The set pixels that have a 4-connected path to a seed.
Mask connected(Mask mask, Size size, std::vector<Pixel> seeds);

// Sets every background pixel that has no 4-connected path to the border.
Mask fill_holes(Mask mask, Size size);

}  // namespace tcd
