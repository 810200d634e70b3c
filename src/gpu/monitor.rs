//! What else is going on on the GPU, as NVML tells it. Nothing is ever set.

use std::sync::LazyLock;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::{Device, Nvml};

use super::Gpu;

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

    /// How many processes compute on the GPU now.
    pub fn processes(&self) -> usize {
        self.0.as_ref().and_then(|device| device.running_compute_processes().ok()).map_or(0, |all| all.len())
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
