//! What else is going on on the GPU, as NVML tells it. Nothing is ever set.

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::{Device, Nvml};

use super::{Gpu, Survey};
use crate::error::{Error, Result};

/// The sensor lags behind a change of load.
const SETTLING: Duration = Duration::from_millis(150);
const POLL: Duration = Duration::from_micros(500);
const LONGEST_STEP: Duration = Duration::from_secs(3);

static NVML: LazyLock<Option<Nvml>> =
    LazyLock::new(|| Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init().ok());

/// With no GPU or no NVML, it notices nothing.
pub(crate) struct Monitor(Option<Device<'static>>);

impl Monitor {
    /// NVML numbers GPUs in its own way and ignores `CUDA_VISIBLE_DEVICES`, so it is asked by UUID.
    pub fn of(gpu: Option<&Gpu>) -> Self {
        let find = |gpu: &Gpu| {
            let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| gpu.uuid.get(range).unwrap_or(""));
            let nvml = NVML.as_ref()?;
            let by_uuid = |kind| nvml.device_by_uuid(format!("{kind}-{}", groups.join("-"))).ok();
            by_uuid("GPU").or_else(|| by_uuid("MIG"))
        };
        Self(gpu.and_then(find))
    }

    pub fn is_working(&self) -> bool {
        self.0.is_some()
    }

    /// Such as `580.65.06`.
    pub fn driver(&self) -> Option<String> {
        self.0.as_ref()?.nvml().sys_driver_version().ok()
    }

    /// How many other processes compute on the GPU now. In a container their numbers are the host's, so this one cannot be found by its own.
    pub fn processes(&self) -> usize {
        let all = self.0.as_ref().and_then(|device| device.running_compute_processes().ok());
        all.map_or(0, |all| all.len()).saturating_sub(usize::from(Survey::has_own_context()))
    }

    /// Fails unless the GPU counts its energy, and is used by no more than so many `servers` of ours.
    pub fn check_for_energy(&self, servers: usize) -> Result<()> {
        self.millijoules()?;
        if self.processes() > servers {
            return Err(Error::input(
                "another program is using this GPU, and its energy cannot be told from the kernels'",
            )
            .note("end it, or choose another GPU with CUDA_VISIBLE_DEVICES"));
        }
        Ok(())
    }

    fn millijoules(&self) -> Result<u64> {
        let counted = self.0.as_ref().ok_or("NVML cannot be loaded, or does not know this GPU".to_owned());
        counted
            .and_then(|device| device.total_energy_consumption().map_err(|cause| cause.to_string()))
            .map_err(|why| {
                Error::input(format!("this GPU's energy cannot be read: {why}"))
                    .note("that takes a whole GPU, not a MIG instance, of the Volta generation or later")
            })
    }

    /// The card's power over at least a `window`, which starts a moment from now. Both of its ends are moments at which the counter moves.
    pub fn mean_watts(&self, window: Duration) -> Result<f64> {
        let next_step = |pause| {
            thread::sleep(pause);
            let (last, start) = (self.millijoules()?, Instant::now());
            while start.elapsed() < LONGEST_STEP {
                let now = self.millijoules()?;
                if now > last {
                    return Ok((now, Instant::now()));
                }
                thread::sleep(POLL);
            }
            Err(Error::failed("the GPU's energy counter does not move"))
        };
        let ((first, start), (last, end)) = (next_step(SETTLING)?, next_step(window)?);
        Ok(last.saturating_sub(first) as f64 / 1e3 / (end - start).as_secs_f64())
    }

    /// Why the clocks are held down now. The usual cap on power is part of how the GPU runs, and does not count.
    pub fn throttling(&self) -> Option<&'static str> {
        let reasons = self.0.as_ref()?.current_throttle_reasons().ok()?;
        let causes = [
            (ThrottleReasons::SW_THERMAL_SLOWDOWN | ThrottleReasons::HW_THERMAL_SLOWDOWN, "heat"),
            (ThrottleReasons::HW_SLOWDOWN | ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "its power supply"),
        ];
        causes.into_iter().find(|(flags, _)| reasons.intersects(*flags)).map(|(_, cause)| cause)
    }
}
