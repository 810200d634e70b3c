// What the standalone twins of the Python examples share.
#pragma once

#include <cstdlib>
#include <vector>

// An array on the GPU, of values between -1 and 1.
inline float* random_floats(size_t count) {
    std::vector<float> values(count);
    for (size_t i = 0; i < count; ++i) values[i] = (i * 2654435761u % 2001) / 1000.0f - 1;
    float* array;
    cudaMalloc(&array, count * sizeof(float));
    cudaMemcpy(array, values.data(), count * sizeof(float), cudaMemcpyHostToDevice);
    return array;
}
