//! The options, names and builds that nvcc's users have.

use serde_json::json;
use warptune::{Toolkit, ToolkitVersion};

use crate::support::{Sandbox, TOOLKIT, TUNE, blob, host_program, site};

#[test]
fn link_time_optimisation_is_tuned_with_or_without_a_timer() {
    let mut sandbox = Sandbox::new();
    if !TOOLKIT.path().ancestors().nth(2).unwrap().join("nvvm/lib64/libnvvm.so").exists() {
        sandbox.set("CUDACXX", Toolkit::fetch(ToolkitVersion::new(13, 0)).unwrap().path());
    }
    let caller = "__device__ int far(int);\n__global__ void calls(int* p) { *p = far(*p); }\n";
    sandbox
        .write("app.cu", caller.to_owned() + &host_program("ms /= N;"))
        .write("far.cu", "__device__ int far(int x) { return x * 3; }");
    let line = "app.cu far.cu --arch 90 --nvcc-options '-dlto -rdc=true' --json";
    let figures = &sandbox.tune(&format!("{line} --benchmark-only")).ok().json()["figures"]["baseline"];
    assert!(figures["registers"].as_u64() > Some(0) && figures["code_bytes"].as_u64() > Some(0), "{figures}");
    let result = sandbox.tune(&format!("{line} --objective time --controls none --param N=2")).ok().json();
    assert_eq!(result["speedup"], 2.0);
    sandbox.tune(result["commands"]["build"].as_str().unwrap().strip_prefix("tune ").unwrap()).ok();
    sandbox.run(sandbox.path("app"), "").prints("0.00400000 s");
}

#[test]
fn values_capitals_and_words_in_a_path_are_taken_for_what_they_are() {
    let sandbox = Sandbox::new();
    let name = "optix-lto/APP.CU";
    sandbox.write("plain.c", "int class;");
    sandbox.write(name, "__global__ void k(int* p, int n) {\nfor (int i = 0; i < n; ++i) p[i] /= i; }");
    let options =
        "--brief-diagnostics true --device-stack-protector false -Ofc 0 -hls use-lcs -opt-info inline";
    let options = if TOOLKIT.version() >= ToolkitVersion::new(12, 9) { options } else { "-opt-info inline" };

    let line =
        format!("{name} plain.c --arch 90 --nvcc-options '{options}' --generations 1 --pool-size 2 --json");
    let result = sandbox.tune(&line).ok().says("1 loop, 1 kernel").json();
    assert_eq!(result["invalid"], 0);
    let line = result["commands"]["build"].as_str().unwrap();
    let built = sandbox
        .write("ship.sh", line.replace("tune nvcc", &format!("{TUNE} nvcc")))
        .run("sh", "ship.sh")
        .ok();
    assert!(sandbox.path("APP.o").exists() && !built.stderr.contains("tune: warning"), "{built:?}");
}

#[test]
fn a_build_may_generate_its_source_and_delete_it() {
    let sandbox = Sandbox::new();
    let build = r##"set -e; echo 'int main() {}' > conftest.cu; nvcc -arch=sm_90 -ptx conftest.cu; rm conftest.*
        made=$(mktemp -d); mkdir "$made/inc"; echo '#define SHARE 1' > "$made/inc/made.h"
        { echo '#include "made.h"'; cat app.in; } > "$made/gen$$.cu"
        "$CUDACXX" -arch=sm_90 "-I$made/inc" "$made/gen$$.cu" -o app; rm -r "$made""##;
    sandbox.write("app.in", host_program("// tune: N = 4\nms /= N * SHARE;")).write("build.sh", build);
    let run = sandbox.tune("--build 'sh build.sh' --run ./app --objective time --controls none --json").ok();
    assert!(!run.stderr.contains("conftest"), "{run:?}");
    assert_eq!((&run.json()["speedup"], &run.json()["params"]), (&json!(4.0), &json!({"N": 4})));
}

#[test]
fn a_hex_blob_is_read_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let digits = hex::encode(blob(&[site("registers", "k", "k.cu", 32)]));
    let wrapped =
        digits.as_bytes().chunks(60).map(|line| [line, b"\r\n"].concat()).collect::<Vec<_>>().concat();
    let utf16: Vec<u8> = format!("\u{feff}{digits}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in
        [wrapped, format!("\u{feff}{digits}\n").into(), format!("\n {}", digits.to_uppercase()).into(), utf16]
    {
        sandbox.write("b.hex", bytes).tune("show b.hex").ok().prints("at most 32 registers");
    }
    sandbox.write("b.hex", &digits[..digits.len() - 1]).tune("show b.hex").refuses("its hex does not decode");
}
