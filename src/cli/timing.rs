//! The options that say how candidates are timed.

use clap::ValueEnum;

use super::values::not_negative;
use crate::capture::{CountedShapes, ShapePattern};
use crate::input::{RunSpec, TimingMode};
use crate::measure::in_place::{Conditions, Tolerance};

const HEADING: &str = "Timing in place";

#[derive(Clone, clap::Args)]
pub(super) struct TimingOptions {
    /// How candidates are timed [default: auto, or in-place with any option below]
    #[arg(long, value_enum, help_heading = HEADING)]
    timing: Option<ModeName>,
    /// A kernel to tune (repeatable) [default: each with 5% of the GPU's time]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    kernel: Vec<String>,
    /// Count only launches of this shape, such as '*,256' or 64x64,16x16 (repeatable) [default: all]
    #[arg(long, value_name = "GRID,BLOCK", help_heading = HEADING)]
    shape: Vec<ShapePattern>,
    /// Let a float differ from the baseline's by this share of it [default: bit for bit]
    #[arg(long, value_name = "X", value_parser = not_negative, allow_negative_numbers = true, help_heading = HEADING)]
    rtol: Option<f64>,
    /// And by this much more
    #[arg(long, value_name = "X", value_parser = not_negative, allow_negative_numbers = true, help_heading = HEADING)]
    atol: Option<f64>,
    /// Empty the L2 cache before each timed launch
    #[arg(long, help_heading = HEADING)]
    cold_cache: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeName {
    /// In place where that can be done, and otherwise whole
    Auto,
    /// Run each candidate as a program, and read the time and the verdict that it prints
    Whole,
    /// Time and verify each candidate inside the program, paused at a launch
    InPlace,
}

impl TimingOptions {
    pub fn configure(self, spec: RunSpec) -> RunSpec {
        let stated = Tolerance { rtol: self.rtol.unwrap_or(0.0), atol: self.atol.unwrap_or(0.0) };
        let conditions =
            Conditions { tolerance: self.rtol.or(self.atol).map(|_| stated), cold_cache: self.cold_cache };
        let timing = self.timing.map(|name| match name {
            ModeName::Auto => TimingMode::Auto,
            ModeName::Whole => TimingMode::Whole,
            ModeName::InPlace => TimingMode::InPlace,
        });
        RunSpec { kernels: self.kernel, shapes: CountedShapes(self.shape), conditions, timing, ..spec }
    }
}
