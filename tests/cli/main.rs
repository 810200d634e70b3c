//! The `tune` command as its users meet it, with the real nvcc.

mod bad_input;
mod clusters;
mod compiler;
mod deep;
mod front;
mod gpu;
mod in_place;
mod jit;
mod jobs;
mod limits;
mod project;
mod real_programs;
mod reports;
mod resume;
mod run;
mod search;
mod shipping;
mod support;
mod timed;
mod untimed;
mod workers;
mod wrapper;
