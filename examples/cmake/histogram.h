#pragma once

#include <array>
#include <cstdint>
#include <vector>

constexpr int kBins = 256;
using Counts = std::array<unsigned, kBins>;

// Counts each value of `bytes` on the GPU, and returns the milliseconds that one count takes.
float histogram_on_gpu(const std::vector<uint8_t>& bytes, Counts& counts);
