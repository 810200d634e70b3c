//! Invalid trials, grouped by their cause.

use indexmap::IndexMap;

use super::Trial;

/// The invalid trials that failed in one way.
#[derive(Clone, Debug)]
pub(crate) struct Failures {
    pub cause: &'static str,
    pub count: usize,
    pub first: Trial,
}

impl Failures {
    /// The commonest cause comes first.
    pub fn group(trials: &[Trial]) -> Vec<Self> {
        let mut groups = IndexMap::new();
        for (trial, cause) in trials.iter().filter_map(|trial| Some((trial, trial.invalid()?.parts().0))) {
            groups.entry(cause).or_insert_with(|| Self { cause, count: 0, first: trial.clone() }).count += 1;
        }
        groups.sorted_by(|_, a, _, b| b.count.cmp(&a.count)).map(|(_, group)| group).collect()
    }

    pub fn detail(&self) -> &str {
        self.first.invalid().map_or("", |invalid| invalid.parts().1)
    }
}

impl std::fmt::Display for Failures {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let headline = self.detail().lines().next().unwrap_or("");
        write!(f, "{} {}, such as trial {}: {headline}", self.count, self.cause, self.first.index())
    }
}
