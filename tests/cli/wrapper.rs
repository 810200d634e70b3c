//! `tune nvcc`

use warptune::{Candidate, ControlSet, ControlSpace, Parameter, Space, ToolkitVersion};

use crate::support::{Sandbox, TOOLKIT, host_program};

/// The hex of a blob that sets the macro N to 4.
fn blob_hex() -> String {
    let macros = Space::builder().parameter(Parameter::choice("N", [4]));
    let controls = ControlSpace::new(TOOLKIT.version(), ControlSet::None, macros).unwrap();
    let hex = std::sync::OnceLock::new();
    controls.search().run(&|candidate: &Candidate| hex.get_or_init(|| candidate.hex()).len() as f64).unwrap();
    hex.into_inner().unwrap()
}

#[test]
fn a_blob_or_its_hex_overrides_the_builds_own_macro() {
    let sandbox = Sandbox::new();
    sandbox
        .write("app.cu", host_program("ms /= N;"))
        .write("a b.bin", hex::decode(blob_hex()).unwrap())
        .write("blob.hex", blob_hex() + "\n");
    for option in ["--apply-controls 'a b.bin'", "--apply-controls=blob.hex"] {
        let build = sandbox.tune(&format!("nvcc {option} -arch=sm_90 app.cu -DN=2 -o app")).ok();
        assert_eq!(build.stderr, "");
        sandbox.run(sandbox.path("app"), "").prints("Time = 0.00200000 s");
    }
}

#[test]
fn output_and_status_are_nvccs_own() {
    let sandbox = Sandbox::new();
    sandbox.write("broken.cu", "int main() { oops; }");
    for line in ["--version", "--help", "-c broken.cu", "--no-such-flag"] {
        let (ours, real) = (sandbox.tune(&format!("nvcc {line}")), sandbox.run(TOOLKIT.path(), line));
        assert_eq!(
            (ours.status, ours.stdout, ours.stderr),
            (real.status, real.stdout, real.stderr),
            "{line}"
        );
    }
}

#[test]
fn another_controls_file_goes_to_a_compiler_that_has_the_flag() {
    let sandbox = Sandbox::new();
    let run = sandbox
        .write("k.cu", "")
        .write("other.bin", "not ours")
        .tune("nvcc -arch=sm_100 -c k.cu --apply-controls other.bin");
    if TOOLKIT.version() < ToolkitVersion::new(13, 3) {
        run.refuses("need CUDA 13.3 or later");
    } else {
        run.says("controls file");
    }
}
