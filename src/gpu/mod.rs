//! The GPUs of this machine.

mod choice;
mod driver;
mod lock;
mod monitor;

pub(crate) use choice::VISIBLE_DEVICES;
pub(crate) use driver::{Gpu, Survey};
pub(crate) use lock::GpuLock;
pub(crate) use monitor::Monitor;
