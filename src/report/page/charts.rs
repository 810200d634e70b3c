//! Where the marks of each chart go, in percent of its width and height. The template draws them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::stats::typical;

/// Trials are drawn on a grid this fine, so ten thousand make no larger a page than it has cells.
const GRID: [f64; 2] = [160.0, 60.0];
/// The slowest trials would squeeze the rest into a line, so only this share has to fit.
const SHOWN: f64 = 0.75;

struct Axis {
    low: f64,
    high: f64,
}

impl Axis {
    fn around(values: impl Iterator<Item = f64> + Clone) -> Option<Self> {
        let (low, high) = (values.clone().reduce(f64::min)?, values.reduce(f64::max)?);
        let margin = (0.06 * (high - low)).max(0.001 * high.abs()).max(1e-12);
        Some(Self { low: low - margin, high: high + margin })
            .filter(|axis| (axis.high - axis.low).is_finite())
    }

    fn place(&self, value: f64) -> f64 {
        (1e4 * (value - self.low) / (self.high - self.low)).round() / 100.0
    }

    /// At round numbers.
    fn ticks(&self) -> Vec<Value> {
        let rough = (self.high - self.low) / 6.0;
        let power = 10_f64.powf(rough.log10().floor());
        let step = power * [1.0, 2.0, 5.0].into_iter().find(|factor| factor * power >= rough).unwrap_or(10.0);
        let decimals = (-step.log10().floor()).max(0.0) as usize;
        let values = (0..8).map(|count| ((self.low / step).ceil() + f64::from(count)) * step + 0.0);
        let label = |value: f64| match step {
            1e-6..1e7 => format!("{value:.decimals$}"),
            _ => format!("{value:.3e}"),
        };
        let tick = |value: f64| json!({"at": self.place(value), "label": label(value)});
        values.filter(|value| *value <= self.high).map(tick).collect()
    }
}

/// Each run of the baseline and of the winner, on one axis.
pub(super) fn strips(sides: [&[f64]; 2]) -> Option<Value> {
    let axis = Axis::around(sides.iter().flat_map(|times| times.iter().copied()))?;
    let side = |times: &[f64]| {
        // Spread by the golden ratio, so that equal times do not hide each other.
        let dots =
            times.iter().zip(0..).map(|(time, nth)| [axis.place(*time), (f64::from(nth) * 0.618).fract()]);
        json!({"dots": dots.collect::<Vec<_>>(), "typical": typical(times), "at": axis.place(typical(times))})
    };
    let has_both = sides.iter().all(|times| !times.is_empty());
    has_both.then(|| json!({"ticks": axis.ticks(), "sides": sides.map(side)}))
}

/// Each trial's time and score, in order of time, and the best so far. A score times `sign` is a cost.
pub(super) fn progress(points: &[[f64; 2]], sign: f64, baseline: Option<f64>) -> Option<Value> {
    let mut costs: Vec<f64> = points.iter().map(|[_, score]| sign * score).collect();
    costs.sort_by(f64::total_cmp);
    costs.truncate((SHOWN * costs.len() as f64).ceil() as usize);
    let y = Axis::around(costs.iter().map(|cost| sign * cost).chain(baseline))?;
    let x = Axis { low: 0.0, high: (1.02 * points.last()?[0]).max(1e-3) };
    let place = |&[time, score]: &[f64; 2]| [x.place(time), 100.0 - y.place(score)];

    let is_shown = |[_, y]: &[f64; 2]| (0.0..=100.0).contains(y);
    let cell =
        |[x, y]: [f64; 2]| [(x * GRID[0] / 100.0).round() as u32, (y * GRID[1] / 100.0).round() as u32];
    let cells: BTreeSet<[u32; 2]> = points.iter().map(place).filter(is_shown).map(cell).collect();
    let percent = |cell: u32, axis: usize| f64::from(cell) * 100.0 / GRID[axis];
    let dots = cells.iter().map(|&[x, y]| format!("M{:.1} {:.1}h.01", percent(x, 0), percent(y, 1)));
    let (mut best, mut line) = (f64::INFINITY, String::new());
    for point in points {
        if sign * point[1] < best {
            let [x, y] = place(point).map(|share| share.clamp(0.0, 100.0));
            line += &if line.is_empty() { format!("M{x:.2} {y:.2}") } else { format!("H{x:.2}V{y:.2}") };
            best = sign * point[1];
        }
    }
    Some(json!({
        "x": x.ticks(),
        "y": y.ticks(),
        "dots": dots.collect::<String>(),
        "line": line + "H100",
        "baseline": baseline.map(|score| y.place(score)),
        "hidden": points.iter().map(place).filter(|point| !is_shown(point)).count(),
    }))
}
