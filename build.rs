//! Builds the helpers that the library carries. They need no part of CUDA until they run.

use std::error::Error;
use std::path::PathBuf;

const PROGRAMS: [(&str, &str, &str); 4] = [
    ("warptune-agent.so", "src/capture/agent", "agent.cpp"),
    ("warptune-hook.so", "src/compile/external_build", "hook.cpp"),
    ("warptune-nvrtc", "src/compile/nvrtc", "worker.cpp"),
    ("warptune-server", "src/measure/in_place/server", "main.cpp"),
];

/// It needs no C++ library and exports only its stand-ins. Its `dlsym` has to end in a jump, which takes `-O2`.
const AGENT_OPTIONS: &str = "-O2 -fvisibility=hidden -fno-exceptions -fno-rtti -fno-threadsafe-statics -pthread -Wl,-Bsymbolic,-z,defs";

fn main() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(std::env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    let compiler = cc::Build::new().cpp(true).std("c++17").opt_level(1).debug(false).try_get_compiler()?;
    for (name, folder, source) in PROGRAMS {
        println!("cargo::rerun-if-changed={folder}");
        let mut command = compiler.to_command();
        command.arg(format!("{folder}/{source}")).args(["-s", "-ldl", "-o"]).arg(out.join(name));
        if name.ends_with(".so") {
            command.args(["-shared", "-Wl,--as-needed"]);
        }
        if name == "warptune-agent.so" {
            command.args(AGENT_OPTIONS.split(' '));
        }
        let status = command.status().map_err(|cause| format!("warptune needs a C++ compiler: {cause}"))?;
        if !status.success() {
            return Err(format!("{command:?} failed").into());
        }
    }
    Ok(())
}
