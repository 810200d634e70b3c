//! The author's own choices stand.

use serde_json::{Value, json};

use crate::support::{Sandbox, blob, site};

const KERNEL: &str =
    "__global__ void BOUNDS k(const float* in, float* out) { out[threadIdx.x] = in[threadIdx.x] * 3; }";

/// The name of every control that a long random search sets.
fn searched(sandbox: &Sandbox, options: &str) -> String {
    let search = "--controls aggressive --strategy random --generations 1 --pool-size 120 --run-dir run";
    let _ = std::fs::remove_dir_all(sandbox.path("run"));
    sandbox.tune(&format!("k.ptx --arch 90 {search} --nvcc-options '{options}'")).ok();
    Value::from_iter(sandbox.trials("run").iter().map(|trial| trial["params"].clone())).to_string()
}

#[test]
fn no_candidate_overrides_a_cache_option_a_register_cap_or_launch_bounds() {
    let sandbox = Sandbox::new();
    let write = |bounds: &str| {
        sandbox.write("k.cu", KERNEL.replace("BOUNDS", bounds)).tune("nvcc -arch=sm_90 -ptx k.cu").ok()
    };
    let names = ["load-cache", "store-cache", "registers:", "min-blocks:", "maxrregcount", "minnctapersm"];
    write("__launch_bounds__(256)");
    let free = searched(&sandbox, "");
    assert!(names.iter().all(|name| free.contains(name)), "{free}");
    let bound = searched(&sandbox, "-Xptxas -dlcm=cg,-dscm=wt -maxrregcount=40");
    assert!(names.iter().all(|name| !bound.contains(name)) && bound.contains("prefetch:"), "{bound}");
    write("__launch_bounds__(256, 8)");
    let bound = searched(&sandbox, "");
    assert!(!bound.contains("registers:") && !bound.contains("min-blocks:"), "{bound}");
}

#[test]
fn a_saved_blob_gives_way_to_them_and_says_so() {
    let sandbox = Sandbox::new();
    let option = |name, value: Value| json!({"kind": "option", "name": name, "value": value});
    let controls = [
        site("load-cache", "k", "k.cu", "cs"),
        site("min-blocks", "k", "k.cu", 2),
        option("def-store-cache", "cs".into()),
        option("def-load-cache", "cg".into()),
    ];
    sandbox
        .write("k.cu", KERNEL.replace("BOUNDS", "__launch_bounds__(256, 8)"))
        .write("b.bin", blob(&controls));
    let options = "-Xptxas=-dlcm=cg,-dscm=wt";
    sandbox.tune(&format!("nvcc -arch=sm_90 {options} -cubin k.cu -o plain")).ok();
    for line in [
        format!("nvcc --apply-controls b.bin -arch=sm_90 {options} -cubin k.cu"),
        format!("export b.bin k.cu --arch 90 --nvcc-options={options} --out-dir ."),
    ] {
        let run = sandbox
            .tune(&line)
            .ok()
            .says("load-cache:k is not applied, since the build sets --def-load-cache itself")
            .says("option:def-store-cache is not applied")
            .says("min-blocks:k is not applied, since the kernel has");
        assert!(!run.stderr.contains("option:def-load-cache"));
        assert_eq!(sandbox.machine_code("k.cubin"), sandbox.machine_code("plain"));
        std::fs::remove_file(sandbox.path("k.cubin")).unwrap();
    }
    assert!(!sandbox.read("nvcc.options").contains("store"));
}

#[test]
fn an_overload_does_not_hide_a_smaller_largest_block() {
    let source = "__global__ void __launch_bounds__(128) k(int* p) { *p = 1; }
        __global__ void __launch_bounds__(THREADS) k(float* p) { for (int i = 0; i < THREADS / 64; ++i) p[i] = i; }";
    Sandbox::new()
        .write("k.cu", source)
        .tune("k.cu --arch 90 -D THREADS=1024 --param THREADS=256 --controls none --objective code-size")
        .ok()
        .says("the kernel k can now launch with at most 256 threads a block, where it could with 1024");
}
