#pragma once

#include <vector>

#include "image.h"

namespace tcd {

// A separable Gaussian filter cut at four standard deviations. Edge pixels repeat outwards.
class Gaussian {
   public:
    explicit Gaussian(float sigma);
    std::vector<float> operator()(const float* image, Size size) const;

   private:
    std::vector<float> taps_;  // From the centre outwards.
};

}  // namespace tcd
