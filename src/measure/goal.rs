//! What is minimised, and scores for when that is not time.

use crate::compile::Figures;

/// What tuning minimises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Goal {
    /// The time that the program prints.
    Time,
    /// Spill bytes, then registers, then code size. Nothing is run.
    Spills,
    /// Registers, then spill bytes, then code size. Nothing is run.
    Registers,
    /// Code size, then spill bytes, then registers. Nothing is run.
    CodeSize,
    /// The energy that the kernels take, by the GPU's own counter. It is measured for the fastest candidates, and goes with no
    /// other goal than time.
    Energy,
}

impl Goal {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Spills => "spills",
            Self::Registers => "registers",
            Self::CodeSize => "code-size",
            Self::Energy => "energy",
        }
    }

    /// What each of `goals` makes of a program, with no ties broken.
    pub(crate) fn scores(goals: &[Self], time: f64, figures: Figures) -> Vec<f64> {
        let score = |&goal: &Self| if goal == Self::Time { time } else { goal.score(figures).floor() };
        goals.iter().map(score).collect()
    }

    /// A score whose whole part is the goal's own figure. The other two break ties in its fraction.
    pub(crate) fn score(self, figures: Figures) -> f64 {
        // Each figure with the bound below which it is told apart.
        let spills = (figures.spill_bytes, 1 << 20);
        let registers = (figures.registers, 1 << 8);
        let code = (figures.code_bytes, 1 << 24);
        let [(first, _), second, third] = match self {
            Self::Time | Self::Energy | Self::Spills => [spills, registers, code],
            Self::Registers => [registers, spills, code],
            Self::CodeSize => [code, spills, registers],
        };
        let tie = |(figure, bound): (u64, u64), rest| (figure.min(bound - 1) as f64 + rest) / bound as f64;
        first as f64 + tie(second, tie(third, 0.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_figures_only_break_ties() {
        let score = |goal: Goal, spill_bytes, registers, code_bytes| {
            goal.score(Figures { spill_bytes, registers, code_bytes })
        };
        assert!(score(Goal::Spills, 0, 255, u64::MAX) < score(Goal::Spills, 4, 8, 16));
        assert!(score(Goal::Spills, 4000, 31, 9_000_000) < score(Goal::Spills, 4000, 32, 16));
        assert!(score(Goal::Spills, 4000, 32, 16) < score(Goal::Spills, 4000, 32, 32));
        assert!(score(Goal::Registers, 900, 31, 9000) < score(Goal::Registers, 0, 32, 16));
        assert_eq!(score(Goal::CodeSize, 900, 31, 9000).floor(), 9000.0);
    }
}
