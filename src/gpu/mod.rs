//! The GPUs of this machine.

mod access;
mod choice;
mod driver;
mod lock;
mod monitor;

pub(crate) use access::GpuAccess;
pub(crate) use choice::VISIBLE_DEVICES;
pub(crate) use driver::{Gpu, Survey};
pub(crate) use monitor::Monitor;
