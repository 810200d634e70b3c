//! Parameters that constraints or conditions tie together. Each such part is sampled on its own.

use std::collections::HashMap;
use std::sync::OnceLock;

use indexmap::{IndexMap, IndexSet};
use rand::{Rng, RngExt};

use super::constraint::Constraint;
use super::{Gene, Parameter};
use crate::error::{Error, Result};
use crate::text::list;

/// The genes of a part's places, in their order.
pub(super) type Setting = Vec<Gene>;

#[derive(Debug, Default)]
pub(super) struct Part {
    /// Each comes after those that its conditions read.
    pub places: Vec<usize>,
    pub constraints: Vec<Constraint>,
    /// For each place, the constraints that read it.
    readers: HashMap<usize, Vec<usize>>,
    /// An allowed setting.
    pub witness: OnceLock<Setting>,
    pub listing: OnceLock<Listing>,
}

/// Every allowed setting of a part.
#[derive(Debug, Default)]
pub(super) struct Listing {
    pub settings: Vec<Setting>,
    /// The running total of their chances.
    pub totals: Vec<f64>,
    /// If not, only the first setting is kept.
    pub is_whole: bool,
}

impl Listing {
    /// The place of a setting, each as likely as it is among blind draws.
    pub fn pick(&self, rng: &mut impl Rng) -> usize {
        let mark = rng.random::<f64>() * self.totals.last().unwrap_or(&0.0);
        self.totals.partition_point(|total| *total <= mark).min(self.totals.len().saturating_sub(1))
    }
}

impl Part {
    /// The parts that are [tied](Self::is_tied) come first.
    pub fn split(
        parameters: &[Parameter],
        constraints: Vec<Constraint>,
        conditions: &[Vec<Constraint>],
    ) -> Result<Vec<Self>> {
        let needs = |place: usize| conditions[place].iter().flat_map(Constraint::reads).copied();
        let mut labels: Vec<usize> = (0..parameters.len()).collect();
        let by_condition =
            (0..parameters.len()).flat_map(|place| needs(place).map(move |other| [place, other]));
        let by_constraint = constraints.iter().flat_map(|constraint| constraint.reads().windows(2));
        for [a, b] in by_condition.chain(by_constraint.map(|pair| [pair[0], pair[1]])) {
            let (old, new) = (labels[a], labels[b]);
            labels.iter_mut().filter(|label| **label == old).for_each(|label| *label = new);
        }

        // In the order in which the constraints read them, so that each can fail early.
        let read = constraints.iter().flat_map(Constraint::reads).copied();
        let mut waiting: IndexSet<usize> = read.chain(0..parameters.len()).collect();
        let mut parts: IndexMap<usize, Self> = IndexMap::new();
        while !waiting.is_empty() {
            let is_ready = |place: &usize| needs(*place).all(|other| !waiting.contains(&other));
            let ready: IndexSet<usize> = waiting.iter().copied().filter(is_ready).collect();
            if ready.is_empty() {
                let names = list(waiting.iter().map(|&place| &parameters[place].name));
                return Err(Error::input(format!("the conditions of {names} go in a circle")));
            }
            waiting.retain(|place| !ready.contains(place));
            ready.into_iter().for_each(|place| parts.entry(labels[place]).or_default().places.push(place));
        }
        for constraint in constraints {
            let part = &mut parts[&labels[constraint.reads()[0]]];
            for &place in constraint.reads() {
                part.readers.entry(place).or_default().push(part.constraints.len());
            }
            part.constraints.push(constraint);
        }
        parts.sort_by_key(|_, part| !part.is_tied());
        Ok(parts.into_values().collect())
    }

    /// Whether it is more than one free parameter.
    pub fn is_tied(&self) -> bool {
        self.places.len() > 1 || !self.constraints.is_empty()
    }

    pub fn setting(&self, point: &[Gene]) -> Setting {
        self.places.iter().map(|&place| point[place]).collect()
    }

    pub fn set(&self, point: &mut [Gene], setting: &[Gene]) {
        self.places.iter().zip(setting).for_each(|(&place, &gene)| point[place] = gene);
    }

    pub fn allows(&self, parameters: &[Parameter], point: &[Gene]) -> bool {
        self.constraints.iter().all(|constraint| constraint.holds(parameters, point))
    }

    /// The same, for a point that was allowed when it had the setting `before`.
    pub fn allows_change(&self, parameters: &[Parameter], point: &[Gene], before: &[Gene]) -> bool {
        let changed = self.places.iter().zip(before).filter(|(place, gene)| point[**place] != **gene);
        changed.flat_map(|(&place, _)| self.readers(place)).all(|rule| rule.holds(parameters, point))
    }

    pub fn readers(&self, place: usize) -> impl Iterator<Item = &Constraint> {
        self.readers.get(&place).into_iter().flatten().map(|&index| &self.constraints[index])
    }
}
