//! Picking the GPUs that a user asked for, and showing a program only those.

use indexmap::IndexSet;

use super::Survey;
use crate::error::{Error, Result};
use crate::target::GpuName;
use crate::text::list;

pub(crate) const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

impl Survey {
    /// The places in [`all`](Self::all) of those that match, of which there is at least one.
    pub fn matching(&self, wanted: &GpuName) -> Result<Vec<usize>> {
        let is_wanted = |place: &usize| wanted.matches(&self.all[*place].name, self.all[*place].arch);
        let places: Vec<usize> = (0..self.all.len()).filter(is_wanted).collect();
        if !places.is_empty() {
            return Ok(places);
        }
        let present: IndexSet<_> =
            self.all.iter().map(|gpu| format!("{} ({})", gpu.name, gpu.arch)).collect();
        Err(Error::input(format!("this machine has no {wanted}")).note(match &self.gpu {
            Ok(first) => format!("it has {}; --gpu {} would run on that", list(present), first.arch),
            Err(why) => format!("it has no GPU at all: {why}"),
        }))
    }

    /// The places of the GPUs that are of one model with the first that is wanted.
    pub fn alike(&self, wanted: Option<&GpuName>) -> Result<Vec<usize>> {
        let mut places = wanted.map_or(Ok((0..self.all.len()).collect()), |wanted| self.matching(wanted))?;
        let first = places.first().map(|place| &self.all[*place].name);
        places.retain(|place| Some(&self.all[*place].name) == first);
        Ok(places)
    }

    /// The value of [`VISIBLE_DEVICES`] under which a program sees only the GPUs at these places, if it would see others.
    pub fn showing_only(&self, places: &[usize]) -> Option<String> {
        let now = std::env::var(VISIBLE_DEVICES).unwrap_or_default();
        let entry = |place: &usize| match now.split(',').nth(*place).filter(|entry| !entry.is_empty()) {
            Some(entry) => entry.trim().to_owned(),
            None => place.to_string(),
        };
        (places.len() < self.all.len()).then(|| places.iter().map(entry).collect::<Vec<_>>().join(","))
    }
}
