//! Bad input gets its cause named, runs nothing, and harms no earlier result.

use std::os::unix::fs::symlink;

use warptune::Blob;

use crate::support::{Sandbox, TUNE, host_program};

const KERNEL: &str = "#ifndef N\n#define N 1\n#endif\n__global__ void k(int* out) { *out = N; }\n";

#[test]
fn bad_arguments_are_refused_and_an_earlier_result_stays() {
    let sandbox = Sandbox::new();
    let earlier = Blob::default().to_bytes();
    sandbox.write("k.cu", KERNEL).write("k_untimed_config.bin", &earlier).write("old/journal.jsonl", "kept");
    sandbox
        .write("broken.cu", "__global__ void k() { undeclared(); }")
        .write("notes.txt", "")
        .write("bad.json", "{\"parameters\": {\"N\": [1 2]}}")
        .write("host.cu", "int main() {}");
    for (line, cause) in [
        ("missing.cu", "cannot read missing.cu"),
        ("old", "is a folder"),
        ("notes.txt", "is not a .cu"),
        ("bad.json", "bad.json is not a valid job file"),
        ("k.cu ./k.cu", "named twice"),
        ("k.cu --arch hopper", "is not an architecture"),
        ("k.cu --arch sm_37", "it supports sm_"),
        ("k.cu --arch sm_80a", "cannot build for sm_80a"),
        ("k.cu --space bad.json", "bad.json is not a valid space file: expected `,` or `]` at line 1"),
        ("k.cu --param N", "declares no values"),
        ("k.cu --controls none", "nothing to search"),
        ("k.cu --generations 0", "1 or more"),
        ("k.cu --run-timeout soon", "such as 2m"),
        ("k.cu --time-regex '('", "not a valid pattern"),
        ("k.cu --nvcc-options \"'open\"", "not closed"),
        ("k.cu --nvcc-options -arch=sm_80", "--arch"),
        ("k.cu --nvcc nowhere/nvcc", "there is no nvcc at nowhere/nvcc"),
        ("k.cu -o k.cu", "not a blob"),
        ("k.cu -o nowhere/best.bin", "cannot be saved"),
        ("k.cu --run-dir old", "already holds a run"),
        ("k.cu --nvcc-options '--apply-controls k_untimed_config.bin'", "--benchmark-only"),
        ("broken.cu -o k_untimed_config.bin", "\"undeclared\" is undefined"),
        ("host.cu", "no device code"),
        ("k.cu --build make", "cannot be used with"),
    ] {
        sandbox
            .tune(&format!("{line} {}", if line.contains("--arch") { "" } else { "--arch 90" }))
            .refuses(cause);
    }
    assert_eq!(
        (sandbox.bytes("k_untimed_config.bin"), sandbox.read("k.cu"), sandbox.read("old/journal.jsonl")),
        (earlier, KERNEL.into(), "kept".into())
    );
    assert!(!sandbox.path("warptune-runs").exists());
}

#[test]
fn a_baseline_that_does_not_pass_stops_the_run() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", host_program("passed = false;"));
    sandbox
        .tune("app.cu --objective time --arch 90")
        .refuses("the baseline ran but did not pass its check")
        .says("Test failed");
    sandbox.tune("app.cu --objective time --arch 90 --compile-timeout 10ms").refuses("--compile-timeout");
}

#[test]
fn a_macro_must_be_read_and_must_not_be_overridden() {
    let sandbox = Sandbox::new();
    let tune = |source: &str, flags: &str| {
        sandbox.write("k.cu", source).tune(&format!("k.cu --arch 90 --controls none --param N=2,3 {flags}"))
    };
    let kernel = "__global__ void k(int* out) { *out = VALUE; }";
    tune(&format!("#ifndef N\n#define N 1\n#endif\n// N\n{kernel}"), "-D VALUE=1")
        .refuses("never reads the macro N");
    tune(&format!("#if 0\nint a[N];\n#endif\n{kernel}"), "-D VALUE=1").refuses("never reads the macro N");
    tune(&format!("\n#define N 1\n{kernel}"), "-D VALUE=N").refuses("k.cu:2: the source sets N itself");
    tune(&format!("constexpr int N = 1;\n{kernel}"), "-D VALUE=N")
        .refuses("k.cu:1: the source sets N itself");
    sandbox.write("config.h", "#undef N\n#define N 1\n");
    tune(&format!("#include \"config.h\"\n{kernel}"), "-D VALUE=N")
        .refuses("config.h:2: the source sets N itself");

    tune(&format!("#if N == 0\n#undef N\n#define N 1\n#endif\n{kernel}"), "-D VALUE=N").ok();

    // Read only on the device, and only for one value of another macro.
    let conditional = format!(
        "#if defined(__CUDA_ARCH__) && M == 2\n#define VALUE N\n#else\n#define VALUE 0\n#endif\n{kernel}"
    );
    tune(&conditional, "--param M=1,2").ok();
}

#[test]
fn a_damaged_blob_is_never_passed_on() {
    let sandbox = Sandbox::new();
    let mut bytes = Blob::default().to_bytes();
    bytes[14] ^= 1;
    sandbox
        .write("k.cu", KERNEL)
        .write("flipped.bin", &bytes)
        .write("cut.bin", &bytes[..5])
        .write("empty.bin", "");
    for (file, cause) in [
        ("flipped.bin", "checksum"),
        ("cut.bin", "cut short"),
        ("empty.bin", "is empty"),
        ("gone.bin", "cannot read"),
    ] {
        for line in ["show", "k.cu --benchmark-only --apply-controls", "nvcc -c k.cu --apply-controls"] {
            sandbox.tune(&format!("{line} {file}")).refuses(cause).says(file);
        }
    }
    sandbox.tune("show k.cu").refuses("not a warptune blob");
}

#[test]
fn no_value_or_name_can_run_a_command() {
    let mut sandbox = Sandbox::new();
    let hostile = "$(touch owned)";
    sandbox
        .write("k.cu", KERNEL)
        .write(&format!("{hostile}.cu"), KERNEL)
        .write("`touch owned`/k.cu", KERNEL)
        .write("a\";touch owned;\".cu", KERNEL);
    sandbox
        .write("space.json", format!(r#"{{"parameters": {{"N": [1, "{hostile}"]}}}}"#))
        .write("comma.json", r#"{"parameters": {"N": ["1,M=2"]}}"#);
    symlink(sandbox.path("`touch owned`/k.cu"), sandbox.path("link.cu")).unwrap();
    for line in [
        "'$(touch owned).cu'",
        "'a\";touch owned;\".cu'",
        "link.cu",
        "k.cu -I '$(touch owned)'",
        "k.cu -D 'X=$(touch owned)'",
        "k.cu --param 'N=$(touch owned)'",
        "k.cu --space space.json",
        "k.cu --space comma.json",
        "nvcc -c link.cu",
        "nvcc -c k.cu -o '$(touch owned).o'",
    ] {
        sandbox.tune(line).refuses("shell");
    }
    let inside = sandbox.command(TUNE, "k.cu").current_dir(sandbox.path("`touch owned`")).output().unwrap();
    crate::support::Ran::from(inside).refuses("shell");

    // What a shell leaves alone inside quotes is allowed, and so is a name that looks like a flag.
    sandbox.write("a;touch owned;&'é'.cu", KERNEL).write("-G.cu", KERNEL);
    sandbox.tune("--arch 90 --benchmark-only -- \"a;touch owned;&'é'.cu\" -G.cu").ok();

    sandbox.write(&format!("{hostile}/keep"), "");
    sandbox.set("TMPDIR", sandbox.path(hostile));
    sandbox.tune("k.cu --arch 90").refuses("TMPDIR");
    assert!(!sandbox.path("owned").exists() && !sandbox.path("`touch owned`/owned").exists());
}
