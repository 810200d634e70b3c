//! A private folder in which to run `tune`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use object::{Object, ObjectSection};
use serde_json::{Value, json};
use warptune::{Toolkit, ToolkitVersion};

pub const TUNE: &str = env!("CARGO_BIN_EXE_tune");
pub const REDUCTION: &str = include_str!("../../examples/reduction.cu");
pub const SPILLS: &str = include_str!("../../examples/spills.cu");

/// The machine's own compiler if it has NVRTC, or else one from PyPI.
pub static TOOLKIT: LazyLock<Toolkit> = LazyLock::new(|| {
    let has_nvrtc = |toolkit: &Toolkit| {
        let folders = ["lib", "lib64"].map(|name| toolkit.path().ancestors().nth(2).unwrap().join(name));
        let mut files = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        files.any(|file| file.file_name().to_string_lossy().starts_with("libnvrtc.so."))
    };
    Toolkit::find()
        .ok()
        .filter(has_nvrtc)
        .unwrap_or_else(|| Toolkit::fetch(ToolkitVersion::new(13, 0)).unwrap())
});

/// The object of fixtures/simulator.cpp, which every test that needs it links with a driver of its own.
static SIMULATOR: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let sandbox = Sandbox::new();
    sandbox.write("simulator.cpp", include_str!("../fixtures/simulator.cpp"));
    sandbox.write("simulated_graphs.h", include_str!("../fixtures/simulated_graphs.h"));
    sandbox.write("planted.cuh", include_str!("../fixtures/planted.cuh"));
    sandbox.write("portion.cuh", include_str!("../fixtures/portion.cuh"));
    sandbox.write("running_total.cuh", include_str!("../fixtures/running_total.cuh"));
    sandbox.write("proportion.cuh", include_str!("../fixtures/proportion.cuh"));
    sandbox.write("helpers.cu", include_str!("../../src/measure/in_place/server/helpers.cu"));
    sandbox.run("gcc", "-c -fPIC simulator.cpp").ok();
    sandbox.bytes("simulator.o")
});

/// A program that never touches the GPU. `body` may change `ms` and `passed`, and sees the macro N.
pub fn host_program(body: &str) -> String {
    format!(
        r#"#include <cstdio>
#include <cstdlib>
#include <unistd.h>
#ifndef N
#define N 1
#endif
__global__ void kernel(int* out) {{ *out = threadIdx.x; }}
int main(int argc, char** argv) {{
    double ms = 8;
    bool passed = true;
    {body}
    printf("Time = %.8f s\nTest %s\n", ms / 1000, passed ? "passed" : "failed");
}}
"#
    )
}

/// [`TOOLKIT`], and then the compilers in `WARPTUNE_TEST_NVCC`.
pub fn toolkits() -> Vec<Toolkit> {
    let extra = std::env::var("WARPTUNE_TEST_NVCC").unwrap_or_default();
    [TOOLKIT.clone()]
        .into_iter()
        .chain(extra.split(':').filter(|path| !path.is_empty()).map(|path| Toolkit::at(path).unwrap()))
        .collect()
}

/// A blob made from docs/formats.md alone.
pub fn blob(controls: &[Value]) -> Vec<u8> {
    sealed(&json!({"controls": controls}))
}

pub fn sealed(contents: &Value) -> Vec<u8> {
    let bytes = [&b"WARPTUNE\x01\0\0\0"[..], contents.to_string().as_bytes()].concat();
    [&bytes[..], blake3::hash(&bytes).as_bytes()].concat()
}

pub fn site(setting: &str, site: &str, unit: &str, value: impl Into<Value>) -> Value {
    json!({"kind": "site", "setting": setting, "site": site, "unit": unit, "value": value.into()})
}

#[track_caller]
pub fn wait_until(is_done: impl Fn() -> bool) {
    for _ in 0..6000 {
        if is_done() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    panic!("it never happened");
}

pub struct Sandbox {
    _root: tempfile::TempDir,
    folder: PathBuf,
    environment: Vec<(String, PathBuf)>,
    _gpu: Option<parking_lot::MutexGuard<'static, ()>>,
}

impl Sandbox {
    /// Sees no GPU, even on a machine that has one. Its path has a space in it.
    pub fn new() -> Self {
        let mut sandbox = Self::empty();
        sandbox.set("CUDA_VISIBLE_DEVICES", "");
        sandbox
    }

    /// It has the GPU to itself. Tuners that share one take turns, which is many times slower and disturbs their times.
    pub fn with_gpu() -> Self {
        static GPU: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        Self { _gpu: Some(GPU.lock()), ..Self::empty() }
    }

    fn empty() -> Self {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("my work");
        fs::create_dir_all(folder.join("tmp")).unwrap();
        let environment = [
            ("CUDACXX", TOOLKIT.path().into()),
            ("TMPDIR", folder.join("tmp")),
            ("WARPTUNE_CACHE", folder.join("cache")),
        ];
        Self {
            _root: root,
            _gpu: None,
            folder,
            environment: environment.map(|(name, value)| (name.into(), value)).into(),
        }
    }

    /// Sees one GPU of this architecture, through a stand-in for the driver.
    pub fn with_fake_gpu(major: u32, minor: u32, driver: u32) -> Self {
        let mut sandbox = Self::new();
        sandbox.write("driver/driver.c", include_str!("../fixtures/fake_driver.c"));
        let build = format!(
            "-shared -fPIC -DMAJOR={major} -DMINOR={minor} -DDRIVER={driver} driver/driver.c -o driver/libcuda.so.1"
        );
        sandbox.run("gcc", &build).ok();
        sandbox.set("LD_LIBRARY_PATH", sandbox.path("driver"));
        sandbox
    }

    /// Sees a simulated GPU, which runs the kernels of fixtures/planted.cuh on the host.
    pub fn with_simulator() -> Self {
        let mut sandbox = Self::with_fake_gpu(9, 0, 13000);
        sandbox.write("driver/simulator.o", &*SIMULATOR);
        // A GPU for each test, or tests that run side by side would take turns, and be warned of it.
        let test = blake3::hash(std::thread::current().name().unwrap_or_default().as_bytes());
        let build = format!(
            "-shared -fPIC -Wl,-soname,libcuda.so.1,-Bsymbolic -DMAJOR=9 -DMINOR=0 -DDRIVER=13000 -DSERIAL=0x{} \
             driver/simulator.o driver/driver.c -lstdc++ -lm -o driver/libcuda.so.1",
            &test.to_hex()[..8]
        );
        sandbox.run("gcc", &build).ok();
        sandbox.run("cp", "driver/libcuda.so.1 driver/libcudart.so").ok();
        sandbox.set("NVCC_APPEND_FLAGS", "-cudart shared -Ldriver");
        sandbox
    }

    pub fn set(&mut self, name: &str, value: impl Into<PathBuf>) {
        self.environment.push((name.into(), value.into()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// Writes a shell script. Another process does the last step, so that none of our threads can
    /// hold the file open for writing when it is run.
    pub fn script(&self, name: &str, body: &str) {
        let draft = format!("{name}.draft");
        self.write(&draft, format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path(&draft), fs::Permissions::from_mode(0o755)).unwrap();
        self.run("cp", &shlex::try_join([draft.as_str(), name]).unwrap()).ok();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.bytes(name)).into_owned()
    }

    pub fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
    }

    /// A hash of the machine code of each function in a cubin, or in the cubins inside an object or a program.
    pub fn machine_code(&self, name: &str) -> Vec<String> {
        let bytes = self.bytes(name);
        let cubins = memchr::memmem::find_iter(&bytes, b"\x7fELF")
            .map(|start| bytes[start..].to_vec())
            .filter(|elf| elf.get(18) == Some(&190));
        let functions = |cubin: Vec<u8>| -> Vec<String> {
            let elf = object::File::parse(&*cubin).unwrap();
            elf.sections()
                .filter(|section| section.name().unwrap().starts_with(".text."))
                .map(|section| blake3::hash(section.data().unwrap()).to_string())
                .collect()
        };
        let mut code: Vec<String> = cubins.flat_map(functions).collect();
        assert!(!code.is_empty(), "{name} has no machine code");
        code.sort();
        code
    }

    pub fn command(&self, program: impl AsRef<Path>, line: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .args(shlex::split(line).unwrap())
            .current_dir(&self.folder)
            .envs(self.environment.iter().cloned());
        command
    }

    pub fn run(&self, program: impl AsRef<Path>, line: &str) -> Ran {
        self.command(program, line).output().unwrap().into()
    }

    pub fn tune(&self, line: &str) -> Ran {
        self.run(TUNE, line)
    }

    /// The command line of each live process that was started from here, however indirectly.
    pub fn processes(&self) -> Vec<String> {
        let mark = format!("TMPDIR={}", self.folder.display());
        let read = |path: PathBuf| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        all.filter(|path| read(path.join("environ")).contains(&mark))
            .map(|path| read(path.join("cmdline")))
            .collect()
    }

    /// The trials in the journal of the run folder `run`.
    pub fn trials(&self, run: &str) -> Vec<Value> {
        self.journal(&format!("{run}/journal.jsonl"))
    }

    pub fn journal(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self { status: output.status.code(), stdout, stderr }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in:\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    /// Exits as bad input does, naming this cause.
    #[track_caller]
    pub fn refuses(self, cause: &str) -> Self {
        self.exits(2).says(cause)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|cause| panic!("{cause}:\n{}\n{}", self.stdout, self.stderr))
    }
}
