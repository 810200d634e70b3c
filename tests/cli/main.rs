//! The `tune` command as its users meet it, with the real nvcc.

mod bad_input;
mod compiler;
mod gpu;
mod support;
mod timed;
mod untimed;
mod wrapper;
