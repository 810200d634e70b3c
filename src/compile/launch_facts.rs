//! The facts that a search may assume, launch by launch.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use crate::controls::Control;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LaunchFacts {
    /// For each launch that is verified, the controls whose facts hold there. A kernel's launch that takes the most time
    /// comes first, and a subject's strongest fact.
    pub launches: Vec<Vec<Control>>,
    /// The names of those that are about floats.
    pub floats: HashSet<String>,
}

fn kernel_of(launch: &[Control]) -> Option<&str> {
    Some(launch.first()?.fact()?.0)
}

fn holds_at(launch: &[Control], control: &Control) -> bool {
    launch.iter().any(|known| known.implies(control))
}

/// The first of `controls` for each subject.
fn strongest<'c>(controls: impl Iterator<Item = &'c Control>) -> Vec<Control> {
    let mut first = IndexMap::new();
    controls.for_each(|control| _ = first.entry(control.name()).or_insert(control));
    first.into_values().cloned().collect()
}

impl LaunchFacts {
    /// For each subject, the controls that can be chosen between.
    pub(super) fn choices(&self) -> impl ExactSizeIterator<Item = Vec<Control>> + use<> {
        let mut by_name = IndexMap::<String, Vec<Control>>::new();
        for control in self.launches.iter().flatten() {
            let alike = by_name.entry(control.name()).or_default();
            alike.extend((!alike.contains(control)).then(|| control.clone()));
        }
        by_name.into_values()
    }

    fn launches_of(&self, kernel: &str) -> impl DoubleEndedIterator<Item = &Vec<Control>> {
        self.launches.iter().filter(move |launch| kernel_of(launch) == Some(kernel))
    }

    /// Leaves each kernel the most facts that hold at one launch. Code whose guard no launch hits would not be verified.
    pub(super) fn keep_together(&self, controls: &mut Vec<Control>) {
        let mut best = HashMap::new();
        for (kernel, _) in controls.iter().filter_map(Control::fact) {
            let holding = |launch: &&Vec<Control>| controls.iter().filter(|it| holds_at(launch, it)).count();
            best.entry(kernel.to_owned())
                .or_insert_with(|| self.launches_of(kernel).rev().max_by_key(holding));
        }
        controls
            .retain(|it| it.fact().is_none_or(|(kernel, _)| best[kernel].is_some_and(|at| holds_at(at, it))));
    }

    /// Lists to try first, since facts often gain only together: for all kernels at once, all that is known of the largest
    /// launch, what holds at every launch, and the factors alone; and then all that is known of each launch by itself.
    /// A float that is known can change how a result is rounded, so each list comes without those too.
    pub fn starts(&self) -> Vec<Vec<Control>> {
        let all = || self.launches.iter().flatten();
        let launches =
            |control: &Control| Vec::from_iter(self.launches_of(control.fact().map_or("", |it| it.0)));
        let of_largest = || all().filter(|it| launches(it).first().is_some_and(|first| first.contains(it)));
        let for_all = [
            strongest(of_largest()),
            strongest(all().filter(|it| launches(it).iter().all(|launch| holds_at(launch, it)))),
            strongest(of_largest().filter(|it| it.fact().is_some_and(|(_, fact)| !fact.claim.is_exact()))),
        ];
        let both = |list: Vec<Control>| {
            let integers =
                Vec::from_iter(list.iter().filter(|it| !self.floats.contains(&it.name())).cloned());
            let has_floats = integers.len() < list.len();
            [integers].into_iter().chain(has_floats.then_some(list))
        };
        for_all
            .into_iter()
            .chain(self.launches.iter().map(|launch| strongest(launch.iter())))
            .flat_map(both)
            .collect()
    }

    /// The weakest control that is offered in place of this one, if there is a weaker.
    pub fn weaker(&self, control: &Control) -> Option<&Control> {
        let implied =
            self.launches.iter().flatten().filter(|other| control.implies(other) && *other != control);
        implied.reduce(|weakest, other| if weakest.implies(other) { other } else { weakest })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn controls(kernel: &str, facts: &[&str]) -> Vec<Control> {
        facts
            .iter()
            .map(|fact| Control::assuming(kernel, None, fact.to_string().try_into().unwrap()))
            .collect()
    }

    fn two_launches() -> LaunchFacts {
        let launches = vec![
            controls("k", &["arg0: b32 == 32", "arg0: b32 % 16", "arg1: b32 == 1", "arg2: b32 == 5"]),
            controls("k", &["arg0: b32 == 20", "arg0: b32 % 4", "arg1: b32 == 2", "arg2: b32 == 5"]),
        ];
        LaunchFacts { launches, floats: HashSet::new() }
    }

    #[test]
    fn facts_that_never_hold_together_are_not_assumed_together() {
        let kept = |kernel, facts: &[&str]| {
            let mut controls = controls(kernel, facts);
            two_launches().keep_together(&mut controls);
            controls
        };
        let mixed = ["arg0: b32 == 20", "arg1: b32 == 1"];
        assert_eq!(kept("k", &mixed), controls("k", &mixed[1..]));
        let implied = ["arg0: b32 % 4", "arg1: b32 == 1"];
        assert_eq!((kept("k", &implied), kept("other", &implied)), (controls("k", &implied), vec![]));
    }

    #[test]
    fn the_starts_cover_the_largest_launch_every_launch_and_the_factors() {
        let (facts, exact) = (two_launches(), &controls("k", &["arg0: b32 == 32"])[0]);
        let mut starts = facts.starts();
        starts[1].sort_by_key(Control::name);
        assert_eq!(starts[0], controls("k", &["arg0: b32 == 32", "arg1: b32 == 1", "arg2: b32 == 5"]));
        assert_eq!(starts[1], controls("k", &["arg0: b32 % 4", "arg2: b32 == 5"]));
        assert_eq!(starts[2], controls("k", &["arg0: b32 % 16"]));
        assert_eq!(facts.weaker(exact), controls("k", &["arg0: b32 % 4"]).first());

        let floats = HashSet::from([starts[0][2].name()]);
        assert_eq!(LaunchFacts { floats, ..facts }.starts()[..2], [&starts[0][..2], &starts[0]]);
    }
}
