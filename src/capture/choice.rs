//! Which of a program's kernels are tuned, and at which launches they are scored.

use serde::{Deserialize, Serialize};

use super::launch::Launch;
use super::picks::{Pick, picks};
use crate::error::{Error, Result};
use crate::text::{count, list};

/// A kernel with this share of the time is tuned.
const TUNED_SHARE: f64 = 0.05;
/// And launches with this share are scored, since a whole-file option can slow any kernel.
const SCORED_SHARE: f64 = 0.01;
/// Each takes a process, and a copy of its memory on the GPU.
const MOST_SCORED: usize = 8;
const MOST_LISTED: usize = 10;

/// A template's instances count as one kernel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct KernelShare {
    pub name: String,
    pub launches: usize,
    /// Of the time of all kernels.
    pub share: f64,
    pub tuned: bool,
    /// Why it cannot be tuned, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

impl KernelShare {
    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.name.ends_with(&format!("::{name}"))
    }
}

/// Marks the kernels that are `asked` for as tuned, or with none, those that take enough of the time. `tunable` are
/// sorted, the largest first.
pub(super) fn choose_tuned(mut tunable: Vec<&mut KernelShare>, asked: &[String]) -> Result<()> {
    if let Some(unknown) = asked.iter().find(|name| !tunable.iter().any(|share| share.is_called(name))) {
        let error = Error::input(format!("the program launches no kernel of its own named {unknown}"));
        return Err(error.note(format!("it launches {}", list(tunable.iter().map(|share| &share.name)))));
    }
    for (rank, share) in tunable.iter_mut().enumerate() {
        let is_large = rank == 0 || share.share >= TUNED_SHARE;
        share.tuned =
            if asked.is_empty() { is_large } else { asked.iter().any(|name| share.is_called(name)) };
    }
    Ok(())
}

/// The launches whose weighted times make a candidate's score: first the largest of each tuned kernel. Each of
/// `kernels` comes with its share and its launches.
pub(super) fn scored<'a, K: Copy>(
    kernels: impl Iterator<Item = (K, &'a KernelShare, &'a [Launch])>,
    total_ms: f64,
) -> Vec<(K, Pick)> {
    let picked =
        |(kernel, share, launches)| picks(launches).into_iter().map(move |pick| (kernel, share, pick));
    let mut all: Vec<(K, &KernelShare, Pick)> = kernels.flat_map(picked).collect();
    all.sort_by(|a, b| b.2.total_ms.total_cmp(&a.2.total_ms));
    let (mut led, mut leading, mut rest) = (Vec::new(), Vec::new(), Vec::new());
    for (kernel, share, pick) in all {
        if share.tuned && !led.contains(&&share.name) {
            led.push(&share.name);
            leading.push((kernel, pick));
        } else if pick.total_ms >= SCORED_SHARE * total_ms {
            rest.push((kernel, pick));
        }
    }
    leading.into_iter().chain(rest).take(MOST_SCORED).collect()
}

pub(crate) fn describe_shares(shares: &[KernelShare]) -> String {
    let row = |KernelShare { name, launches, share, tuned, obstacle }: &KernelShare| {
        let remark = obstacle.as_ref().map(|why| format!(", left alone: {why}"));
        let remark = if *tuned { ", tuned".into() } else { remark.unwrap_or_default() };
        format!("\n  {:5.1}%  {name}, {}{remark}", 100.0 * share, count(*launches, "launch"))
    };
    let shown = shares.iter().enumerate().filter(|(rank, share)| *rank < MOST_LISTED || share.tuned);
    format!(
        "Kernels, by their share of the GPU's time:{}",
        shown.map(|(_, share)| row(share)).collect::<String>()
    )
}
