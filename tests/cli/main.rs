//! The `tune` command as its users meet it, with the real nvcc.

mod applied;
mod bad_input;
mod clusters;
mod compiler;
mod deep;
mod front;
mod gpu;
mod in_place;
mod jit;
mod jobs;
mod kept;
mod limits;
mod output;
mod project;
mod real_programs;
mod reports;
mod resume;
mod run;
mod search;
mod shipping;
mod support;
mod timed;
mod typed;
mod untimed;
mod workers;
mod wrapper;
