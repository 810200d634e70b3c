"""A softmax over rows in Triton, timed and checked, with nothing in it for the tuner.

tune -- python3 softmax.py
"""

import sys

import torch
import triton
import triton.language as tl

ROWS = 8192
COLUMNS = 3000


@triton.jit  # type: ignore[untyped-decorator]
def softmax(source: tl.tensor, target: tl.tensor, columns: tl.int32, WIDTH: tl.constexpr) -> None:
    lanes = tl.arange(0, WIDTH)
    places = tl.program_id(0) * columns + lanes
    row = tl.load(source + places, mask=lanes < columns, other=-float("inf"))
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(target + places, powers / tl.sum(powers, axis=0), mask=lanes < columns)


def main() -> int:
    torch.manual_seed(0)
    source = torch.randn(ROWS, COLUMNS, device="cuda")
    target = torch.full_like(source, float("nan"))
    width = triton.next_power_of_2(COLUMNS)

    ms = triton.testing.do_bench(lambda: softmax[(ROWS,)](source, target, COLUMNS, width), return_mode="median")
    passed = torch.allclose(target, torch.softmax(source, dim=1), rtol=1e-4, atol=1e-8)
    print(f"Time = {ms:.6f} ms")
    print("Test passed" if passed else "Test failed")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
