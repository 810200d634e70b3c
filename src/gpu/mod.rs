//! The GPUs of this machine.

mod driver;
mod lock;

pub(crate) use driver::{Gpu, Survey};
pub(crate) use lock::GpuLock;
