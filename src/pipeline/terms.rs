//! The kernels as the terms of a score, so that each is searched by its own time.

use indexmap::IndexMap;

use crate::compile::ControlSpace;
use crate::controls::{Control, Setting};
use crate::measure::in_place::Bandwidth;
use crate::ptx::{is_site_of, kernel_name};
use crate::search::Term;
use crate::worker::TimedLaunch;

/// Beside another of the same time, so much is expected of a kernel that runs near the bandwidth of the memory.
const HEADROOM_AT_LIMIT: f64 = 0.2;

/// Each kernel that has controls of its own, with the places of its timed launches. It is empty unless there are several.
pub(super) struct KernelTerms(Vec<(Term, Vec<usize>)>);

fn is_for(control: &Control, kernel: &str) -> bool {
    let Some((setting, site, _)) = control.site() else { return false };
    // A loop's name starts with its file.
    let site = if setting == Setting::Unroll { site.split_once(':').map_or(site, |it| it.1) } else { site };
    is_site_of(site, kernel)
}

pub(super) fn is_at_limit<'l>(mut launches: impl Iterator<Item = &'l TimedLaunch>) -> bool {
    launches
        .all(|launch| launch.weight == 0.0 || launch.bandwidth.as_ref().is_some_and(Bandwidth::is_near_limit))
}

impl KernelTerms {
    pub fn new(timed: &[TimedLaunch], space: &ControlSpace) -> Self {
        let mut launches = IndexMap::<String, Vec<usize>>::new();
        for (place, launch) in timed.iter().enumerate() {
            launches.entry(kernel_name(&launch.mangled)).or_default().push(place);
        }
        let term = |(kernel, places): (String, Vec<usize>)| {
            let own = space.choices().filter_map(<[_]>::first).filter(|control| is_for(control, &kernel));
            let headroom =
                if is_at_limit(places.iter().map(|place| &timed[*place])) { HEADROOM_AT_LIMIT } else { 1.0 };
            (Term { parameters: own.map(Control::name).collect(), headroom }, places)
        };
        let all =
            Vec::from_iter(launches.into_iter().map(term).filter(|(term, _)| !term.parameters.is_empty()));
        Self(if all.len() > 1 { all } else { Vec::new() })
    }

    pub fn terms(&self) -> Vec<Term> {
        self.0.iter().map(|(term, _)| term.clone()).collect()
    }

    /// From the time of each launch.
    pub fn costs(&self, launches_ms: &[f64]) -> Vec<f64> {
        self.0
            .iter()
            .map_while(|(_, places)| places.iter().map(|place| launches_ms.get(*place)).sum())
            .collect()
    }
}
