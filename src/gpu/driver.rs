//! Asking the CUDA driver what it has. It is loaded at run time, and no context is made.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::OnceLock;

use libloading::Library;
use serde::Serialize;

use crate::target::{Arch, ToolkitVersion};

const NO_DEVICE: c_int = 100;
const MULTIPROCESSOR_COUNT: c_int = 16;
const COMPUTE_CAPABILITY_MAJOR: c_int = 75;
const COMPUTE_CAPABILITY_MINOR: c_int = 76;

/// Calls a function of the driver API with these argument types, and checks its status.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr => $kind:ty),*)) => {{
        // SAFETY: each use gives the signature that cuda.h declares, and pointers to live values
        // of the sizes that it asks for.
        let status = unsafe { $driver.0.get::<unsafe extern "C" fn($($kind),*) -> c_int>(stringify!($name)).map(|function| function($($argument),*)) };
        match status {
            Ok(0) => Ok(()),
            Ok(NO_DEVICE) => Err("the driver sees none".to_owned()),
            Ok(code) => Err(format!("{} failed with CUDA error {code}", stringify!($name))),
            Err(_) => Err(format!("the driver has no {}", stringify!($name))),
        }
    }};
}

/// One of the GPUs that `CUDA_VISIBLE_DEVICES` lets a program see.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Gpu {
    pub name: String,
    pub arch: Arch,
    pub uuid: String,
    pub multiprocessors: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Survey {
    /// The newest CUDA release that the driver supports.
    pub driver: Option<ToolkitVersion>,
    /// The GPU that a program gets by default, or why there is none.
    pub gpu: Result<Gpu, String>,
    /// That one, and any others.
    pub all: Vec<Gpu>,
}

impl Survey {
    pub fn of_this_machine() -> Self {
        match Driver::load() {
            Some(driver) => {
                let gpu = call!(driver, cuInit(0 => c_uint)).and_then(|()| driver.gpu(0));
                let others = (1..).map_while(|ordinal| driver.gpu(ordinal).ok());
                Self { driver: driver.version().ok(), all: gpu.iter().cloned().chain(others).collect(), gpu }
            }
            None => Self { driver: None, gpu: Err("no NVIDIA driver is installed".into()), all: Vec::new() },
        }
    }

    /// Whether this process uses the first GPU itself, as Python does once it has a tensor there.
    pub fn has_own_context() -> bool {
        let (mut flags, mut is_active) = (0, 0);
        let ask = |driver: Driver| call!(driver, cuDevicePrimaryCtxGetState(0 => c_int, &mut flags => *mut c_uint, &mut is_active => *mut c_int));
        Driver::load().map(ask).is_some_and(|asked| asked.is_ok()) && is_active != 0
    }

    /// The driver's release alone, which is quicker to learn.
    pub fn driver_release() -> Option<ToolkitVersion> {
        Driver::load()?.version().ok()
    }
}

struct Driver(&'static Library);

impl Driver {
    fn load() -> Option<Self> {
        // Never unloaded: the driver starts threads of its own.
        static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
        // SAFETY: the driver is made to be loaded into any process.
        LIBRARY.get_or_init(|| unsafe { Library::new("libcuda.so.1") }.ok()).as_ref().map(Self)
    }

    fn version(&self) -> Result<ToolkitVersion, String> {
        let mut number = 0;
        call!(self, cuDriverGetVersion(&mut number => *mut c_int))?;
        Ok(ToolkitVersion::new(number.unsigned_abs() / 1000, number.unsigned_abs() % 1000 / 10))
    }

    fn gpu(&self, ordinal: c_int) -> Result<Gpu, String> {
        let (mut device, mut name, mut uuid) = (0, [0_u8; 256], [0_u8; 16]);
        call!(self, cuDeviceGet(&mut device => *mut c_int, ordinal => c_int))?;
        call!(self, cuDeviceGetName(name.as_mut_ptr().cast() => *mut c_char, 255 => c_int, device => c_int))?;
        call!(self, cuDeviceGetUuid_v2(&mut uuid => *mut [u8; 16], device => c_int))?;
        let attribute = |which: c_int| {
            let mut value = 0;
            call!(self, cuDeviceGetAttribute(&mut value => *mut c_int, which => c_int, device => c_int))
                .map(|()| value.unsigned_abs())
        };
        Ok(Gpu {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
            arch: Arch::new(attribute(COMPUTE_CAPABILITY_MAJOR)?, attribute(COMPUTE_CAPABILITY_MINOR)?),
            uuid: hex::encode(uuid),
            multiprocessors: attribute(MULTIPROCESSOR_COUNT)?,
        })
    }
}
