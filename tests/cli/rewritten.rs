//! The passes that rewrite arithmetic and loops. gpu.rs runs the public function here on a real GPU.

use serde_json::Value;

use crate::specialize::{bodies, facts};
use crate::support::{Sandbox, blob, site, toolkits};

const DOUBLE: &str = "_Z6divideIdEvPKT_S2_PS0_";

fn controls(iterations: i64) -> Vec<Value> {
    let passes = [
        site("division", "divide", "app.cu", 1),
        site("lookahead", "divide", "app.cu", 2),
        site("peel", "mix", "app.cu", iterations),
        site("multiply-add", "mix", "app.cu", true),
    ];
    [&passes[..], &facts("divide", DOUBLE, &["blockDim.x: b32 == 256"])].concat()
}

fn with_program(sandbox: Sandbox) -> Sandbox {
    sandbox.write("app.cu", include_str!("../fixtures/rewritten.cu"));
    sandbox
}

#[test]
fn they_apply_together_and_to_both_bodies_of_a_kernel() {
    let mut sandbox = with_program(Sandbox::new());
    sandbox.write("all.bin", blob(&controls(4)));
    for toolkit in toolkits() {
        sandbox.set("CUDACXX", toolkit.path());
        for options in ["-arch=sm_75", "-arch=sm_90 -lineinfo -rdc=true"] {
            let built = format!("nvcc --apply-controls all.bin -Werror all-warnings {options} app.cu");
            assert_eq!(sandbox.tune(&format!("{built} -cubin")).ok().stderr, "");
        }
        sandbox.tune("nvcc --apply-controls all.bin -arch=sm_90 -ptx app.cu").ok();
        let ptx = sandbox.read("app.ptx");
        for body in bodies(&ptx, DOUBLE) {
            assert_eq!(body.matches("rsqrt.approx.ftz.f64").count(), body.matches("sqrt.rn.f64").count());
            assert!(body.contains("rcp.approx.ftz.f64") && body.contains("prefetch"), "{body}");
        }
        assert!(ptx.contains("_warptune_peeled4:") && ptx.contains("%nsmid"));
    }
}

pub fn the_bits_are_the_same(sandbox: Sandbox) {
    let sandbox = with_program(sandbox);
    sandbox.tune("nvcc -arch=sm_90 app.cu -o plain").ok();
    let plain = sandbox.run("./plain", "").ok().stdout;
    assert_eq!(plain.matches("cudaSuccess").count(), 3, "{plain}");
    for iterations in [3, 32] {
        sandbox.write("all.bin", blob(&controls(iterations)));
        sandbox.tune("nvcc --apply-controls all.bin -arch=sm_90 app.cu -o rewritten").ok();
        assert_eq!(sandbox.run("./rewritten", "").ok().stdout, plain);
    }
}
