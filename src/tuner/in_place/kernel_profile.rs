//! Where a program's GPU time goes, which kernels are tuned, and at which launches they are scored.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::compile::{Build, DeviceModule};
use crate::error::Error;
use crate::measure::in_place::{Launch, MeasureError, PausedLaunch, Pick, Profile, Target, picks};
use crate::ptx::kernel_name;
use crate::text::{count, list};
use crate::tuner::outcome::KernelShare;
use crate::tuner::tune::Run;

/// A kernel with this share of the time is tuned.
const TUNED_SHARE: f64 = 0.05;
/// And launches with this share are scored, since a whole-file option can slow any kernel.
const SCORED_SHARE: f64 = 0.01;
/// Each keeps a copy of the program paused.
const MOST_SCORED: usize = 8;
const MOST_LISTED: usize = 10;

pub(super) struct KernelProfile {
    pub build: Arc<Build>,
    target: Target,
    /// Those that were launched, and are in our own sources.
    pub kernels: Vec<Kernel>,
    /// The largest first. A template's instances count as one.
    pub shares: Vec<KernelShare>,
    total_ms: f64,
    /// What each of its two runs printed.
    pub printed: [String; 2],
}

pub(super) struct Kernel {
    pub mangled: String,
    name: String,
    pub module: DeviceModule,
    pub launches: Vec<Launch>,
}

impl KernelProfile {
    pub fn take(run: &Run<'_>, build: Arc<Build>) -> Result<Self, MeasureError> {
        let (session, cancel) = (run.session, &run.session.settings.cancel);
        let target = session.with_probe(&build, cancel)?;
        if !build.has_whole_modules() {
            return Err(MeasureError::Unfit(
                "its device code is compiled for a later link, or for debugging".into(),
            ));
        }
        let profile = || {
            let profile = session.on_gpu(0, cancel, || Ok(Profile::take(&target)))??;
            match run.baseline.rules.judge(&profile.output, Some(profile.total_ms())) {
                Ok(_) => Ok(profile),
                Err(_) if profile.launches.is_empty() => {
                    Err(MeasureError::Unfit("no launch through the CUDA runtime was seen".into()))
                }
                Err(invalid) => Err(MeasureError::Unfit(format!(
                    "with its launches timed one by one, the program {invalid}"
                ))),
            }
        };
        let (mut first, second) = (profile()?, profile()?);
        first.steady_with(&second);

        let (modules, total_ms) = (build.modules()?, first.total_ms());
        let mut launches: IndexMap<usize, Vec<Launch>> = IndexMap::new();
        first.launches.iter().for_each(|launch| launches.entry(launch.kernel).or_default().push(*launch));
        let (owners, mut kernels, mut shares) = (first.owners(modules), Vec::new(), IndexMap::new());
        for (number, launches) in launches {
            let (mangled, module) = owners[number];
            let name = if mangled.is_empty() { "(unknown)".into() } else { kernel_name(mangled) };
            let share = shares.entry(name.clone()).or_insert(KernelShare {
                name: name.clone(),
                launches: 0,
                share: 0.0,
                tuned: false,
            });
            share.launches += launches.len();
            share.share += launches.iter().map(|launch| launch.ms).sum::<f64>() / total_ms;
            kernels.extend(module.map(|module| Kernel {
                mangled: mangled.into(),
                name,
                module: module.clone(),
                launches,
            }));
        }
        let shares =
            shares.sorted_by(|_, a, _, b| b.share.total_cmp(&a.share)).map(|(_, share)| share).collect();
        let mut profiled = Self {
            build,
            target,
            kernels,
            shares,
            total_ms,
            printed: [first.output.stdout, second.output.stdout],
        };
        profiled.choose(&session.settings.kernels)?;
        Ok(profiled)
    }

    fn choose(&mut self, asked: &[String]) -> Result<(), MeasureError> {
        let is_ours = |share: &&mut KernelShare| self.kernels.iter().any(|kernel| kernel.name == share.name);
        let mut ours: Vec<&mut KernelShare> = self.shares.iter_mut().filter(is_ours).collect();
        if ours.is_empty() {
            return Err(MeasureError::Unfit(
                "every kernel that it launches is in code that was not compiled here".into(),
            ));
        }
        let is_called = |share: &KernelShare, name: &String| {
            share.name == *name || share.name.ends_with(&format!("::{name}"))
        };
        if let Some(unknown) = asked.iter().find(|name| !ours.iter().any(|share| is_called(share, name))) {
            let error = Error::input(format!("the program launches no kernel of its own named {unknown}"));
            return Err(error
                .note(format!("it launches {}", list(ours.iter().map(|share| &share.name))))
                .into());
        }
        for (rank, share) in ours.iter_mut().enumerate() {
            share.tuned = asked.iter().any(|name| is_called(share, name))
                || asked.is_empty() && (rank == 0 || share.share >= TUNED_SHARE);
        }
        Ok(())
    }

    /// Gives up the kernels that are timed nowhere, and names those.
    pub fn tune_only(&mut self, timed: &[String]) -> Vec<String> {
        let left = self.shares.iter_mut().filter(|share| share.tuned && !timed.contains(&share.name));
        left.map(|share| {
            share.tuned = false;
            share.name.clone()
        })
        .collect()
    }

    pub fn is_tuned(&self, mangled: &str) -> bool {
        let name = kernel_name(mangled);
        self.shares.iter().any(|share| share.tuned && share.name == name)
    }

    /// The launches whose weighted times make a candidate's score: first the largest of each tuned kernel.
    pub fn scored(&self) -> Vec<(&Kernel, Pick)> {
        let mut all: Vec<_> = self
            .kernels
            .iter()
            .flat_map(|kernel| picks(&kernel.launches).into_iter().map(move |pick| (kernel, pick)))
            .collect();
        all.sort_by(|a, b| b.1.total_ms.total_cmp(&a.1.total_ms));
        let (mut leading, mut rest): (Vec<(&Kernel, Pick)>, _) = (Vec::new(), Vec::new());
        for (kernel, pick) in all {
            if self.is_tuned(&kernel.mangled) && leading.iter().all(|(other, _)| other.name != kernel.name) {
                leading.push((kernel, pick));
            } else if pick.total_ms >= SCORED_SHARE * self.total_ms {
                rest.push((kernel, pick));
            }
        }
        leading.into_iter().chain(rest).take(MOST_SCORED).collect()
    }

    pub fn pause_at(
        &self,
        run: &Run<'_>,
        kernel: &Kernel,
        launch: Launch,
    ) -> Result<PausedLaunch, MeasureError> {
        PausedLaunch::new(
            &self.target,
            launch,
            &kernel.mangled,
            &kernel.module,
            run.session.settings.conditions,
        )
    }

    pub fn describe(&self) -> String {
        let row = |share: &KernelShare| {
            let launches = count(share.launches, "launch");
            format!(
                "\n  {:5.1}%  {}, {launches}{}",
                100.0 * share.share,
                share.name,
                if share.tuned { ", tuned" } else { "" }
            )
        };
        let shown = self.shares.iter().enumerate().filter(|(rank, share)| *rank < MOST_LISTED || share.tuned);
        format!(
            "Kernels, by their share of the GPU's time:{}",
            shown.map(|(_, share)| row(share)).collect::<String>()
        )
    }
}
