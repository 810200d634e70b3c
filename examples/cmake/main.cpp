#include <cstdio>

#include "histogram.h"

int main() {
    std::vector<uint8_t> bytes(64 << 20);
    Counts expected{}, counts{};
    for (uint32_t i = 0; i < bytes.size(); ++i) ++expected[bytes[i] = i * 2654435761u >> 24];

    printf("Time = %.6f ms\n", histogram_on_gpu(bytes, counts));
    printf(counts == expected ? "Test passed\n" : "Test failed\n");
    return counts != expected;
}
