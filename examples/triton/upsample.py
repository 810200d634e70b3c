"""Nearest-neighbour upsampling in Triton, timed and checked. Its kernel divides by sizes that it learns only at run time.

tune -- python3 upsample.py
"""

import sys

import torch
import triton
import triton.language as tl

PLANES, HEIGHT, WIDTH, SCALE = 512, 90, 120, 3
BLOCK = 1024


@triton.jit  # type: ignore[untyped-decorator]
def upsample(
    source: tl.tensor, target: tl.tensor, count: tl.int32, width: tl.int32, scale: tl.int32, BLOCK: tl.constexpr
) -> None:
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, column = places // (width * scale), places % (width * scale)
    values = tl.load(source + row // scale * width + column // scale, mask=places < count)
    tl.store(target + places, values, mask=places < count)


def main() -> int:
    torch.manual_seed(0)
    source = torch.randn(PLANES, HEIGHT, WIDTH, device="cuda", dtype=torch.half)
    expected = source.repeat_interleave(SCALE, dim=1).repeat_interleave(SCALE, dim=2)
    target = torch.full_like(expected, float("nan"))
    count = target.numel()
    launch = upsample[(triton.cdiv(count, BLOCK),)]

    ms = triton.testing.do_bench(lambda: launch(source, target, count, WIDTH, SCALE, BLOCK), return_mode="median")
    passed = torch.equal(target, expected)
    print(f"Time = {ms:.6f} ms")
    print("Test passed" if passed else "Test failed")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
