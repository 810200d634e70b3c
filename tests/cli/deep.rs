//! Controls that are found in the program itself.

use std::fs;

use serde_json::json;
use warptune::ToolkitVersion;

use crate::support::{SPILLS, Sandbox, blob, site, toolkits};

pub const LOOP: &str = "sum.h:sum:for(int i=0;i<n;++i)";
pub const HEADER: &str = "template <class T> __device__ T sum(const T* p, int n) {
    T s = 0;
#pragma unroll 1
    for (int i = 0; i < n; ++i) s += p[i] / (i + 1);
    return s;
}
";
const KERNEL: &str =
    "#include \"sum.h\"\n__global__ void k(const float* in, float* out, int n) { *out = sum(in, n); }\n";

/// Takes half the time if its own device code is over 2 KiB longer than when it was first run.
const MAIN: &str = r#"
#include <cstdio>
#include <cstdlib>
#include <unistd.h>
int main() {
    char command[200];
    long size = 0, first = 0;
    snprintf(command, sizeof command, "size -A /proc/%d/exe | awk '/nv_fatbin/ { print $2 }' | tee -a sizes; head -1 sizes", getpid());
    if (fscanf(popen(command, "r"), "%ld %ld", &size, &first) != 2) return 1;
    printf("Time = %.3f ms\nTest passed\n", size > first + 2048 ? 4.0 : 8.0);
}"#;

#[test]
fn a_loop_in_a_header_is_found_and_the_winner_is_cut_down_to_it() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", [KERNEL, MAIN].concat()).write("sum.h", HEADER);
    let run = sandbox
        .tune("app.cu --objective time --arch 90 --generations 1 --pool-size 8 --run-dir run --json")
        .ok()
        .says("1 loop, 1 kernel, 2 groups of loads or stores");
    let (result, name) = (run.json(), format!("unroll:{LOOP}"));
    assert_eq!((&result["speedup"], &result["slowdowns"]), (&json!(2.0), &json!({&name: 2.0})));
    assert_eq!(result["params"].as_object().unwrap().len(), 1);
    assert!(
        sandbox.trials("run").iter().filter(|trial| trial["score"] == 4.0).all(|trial| trial["params"]
            .as_object()
            .unwrap()
            .len()
            > 1),
        "there was nothing to prune"
    );
    sandbox
        .tune("show app_best_config.bin")
        .ok()
        .prints(&format!("unroll {LOOP} by"))
        .prints("+100.0% time without it");
    assert_eq!(sandbox.read("sum.h"), HEADER);
}

#[test]
fn a_site_survives_other_edits_and_is_named_when_it_is_gone() {
    let mut sandbox = Sandbox::new();
    let controls = [site("unroll", LOOP, "app.cu", 8), site("prefetch", "k", "app.cu", "128B")];
    sandbox
        .write("app.cu", KERNEL)
        .write("sum.h", HEADER)
        .write("other.cu", "__global__ void other() {}")
        .write("b.bin", blob(&controls));
    let build = "nvcc --apply-controls b.bin -arch=sm_90 -cubin app.cu";
    sandbox.tune(build).ok();
    let tuned = sandbox.machine_code("app.cubin");
    sandbox
        .write(
            "sum.h",
            format!("// moved\ninline void f(int n) {{ for (int i = 0; i < n; ++i); }}\n{HEADER}"),
        )
        .tune(build)
        .ok();
    assert_eq!(sandbox.machine_code("app.cubin"), tuned);

    sandbox.write("sum.h", HEADER.replace("int i = 0", "int i = 1"));
    let replay = "app.cu --arch 90 --benchmark-only --apply-controls b.bin";
    for line in [build, replay, "export b.bin app.cu --arch 90 --out-dir out"] {
        assert!(
            !sandbox
                .tune(line)
                .refuses(&format!("unroll:{LOOP}"))
                .says("--ignore-missing-sites")
                .stderr
                .contains("prefetch")
        );
    }
    assert_eq!(sandbox.machine_code("app.cubin"), tuned, "a refused build replaced its output");
    assert_eq!(sandbox.tune("nvcc --apply-controls b.bin -arch=sm_90 -c other.cu").ok().stderr, "");
    sandbox.tune(&format!("{replay} --ignore-missing-sites")).ok().says("is not applied");
    sandbox.set("TUNE_IGNORE_MISSING_SITES", "1");
    sandbox.tune(build).ok().says("is not applied");
}

#[test]
fn the_cache_sees_a_changed_header_and_keeps_to_its_size() {
    let mut sandbox = Sandbox::new();
    sandbox.set("WARPTUNE_CACHE_SIZE", "40KB");
    sandbox.write("app.cu", KERNEL).write("second/sum.h", HEADER);
    let size = || {
        sandbox.tune("app.cu --arch 90 -I first -I second --benchmark-only --json").ok().json()["figures"]["baseline"]["code_bytes"].as_u64().unwrap()
    };
    let rolled = size();
    sandbox.write("second/sum.h", HEADER.replace("unroll 1", "unroll 8"));
    let unrolled = size();
    sandbox.write("first/sum.h", HEADER.replace("unroll 1", "unroll 4"));
    assert!((rolled + 1..unrolled).contains(&size()));
    let used: u64 = fs::read_dir(sandbox.path("cache/builds"))
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().len())
        .sum();
    assert!((1..=40_000).contains(&used), "{used}");

    sandbox.set("WARPTUNE_CACHE_SIZE", "lots");
    sandbox.tune("app.cu --arch 90 -I first").refuses("WARPTUNE_CACHE_SIZE");
}

#[test]
fn two_tuners_can_share_one_cache() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", KERNEL).write("sum.h", HEADER);
    let tune = |name: &str| {
        sandbox.tune(&format!("app.cu --arch 90 --generations 1 --pool-size 5 -o {name} --json")).ok().json()
            ["figures"]
            .clone()
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| tune("a.bin"));
        assert_eq!(tune("b.bin"), other.join().unwrap());
    });
}

#[test]
fn a_winner_that_lowers_the_largest_block_comes_with_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "spills.cu",
        SPILLS
            .replace("// tune:", "//")
            .replace("__launch_bounds__(kBlock, MIN_BLOCKS)", "__launch_bounds__(THREADS)"),
    );
    sandbox
        .tune("spills.cu --arch 90 -D THREADS=1024 -D OUTPUTS=128 --param THREADS=256 --controls none")
        .ok()
        .says("filter_columns can now launch with at most 256 threads a block, where it could with 1024");
}

#[test]
fn nvidias_controls_files_reach_the_real_compiler_and_its_refusal_is_shown() {
    for toolkit in toolkits() {
        let mut sandbox = Sandbox::new();
        sandbox.set("CUDACXX", toolkit.path());
        sandbox
            .write("app.cu", KERNEL)
            .write("sum.h", HEADER)
            .write("my files/a b.acf", "opaque")
            .write("ours.bin", blob(&[]));
        let run = sandbox.tune("app.cu --arch 90 --acf 'my files'");
        if toolkit.version() < ToolkitVersion::new(13, 3) {
            run.refuses("--acf needs CUDA 13.3");
            continue;
        }
        run.refuses("refuses every file of --acf")
            .says("my files/a b.acf")
            .says("not supported on this target")
            .says("Invalid compiler controls file");
        sandbox
            .tune("app.cu --arch 100 --acf 'my files'")
            .refuses("libnvvm : error: invalid compiler controls file");
        sandbox.tune("app.cu --acf ours.bin").refuses("is a warptune blob");
    }
}

#[test]
#[ignore = "needs CUDA 13.3 or later; .ci/run --full installs it"]
fn a_controls_file_that_the_compiler_takes_competes_and_ships() {
    let real =
        toolkits().into_iter().find(|toolkit| toolkit.version() >= ToolkitVersion::new(13, 3)).unwrap();
    // No valid file can be made here, so a ptxas in front of the real one reads ours as options.
    let mut sandbox = Sandbox::new();
    let root = real.path().ancestors().nth(2).unwrap();
    sandbox.run("cp", &format!("-rs {root:?} toolkit")).ok();
    sandbox.run("cp", &format!("--remove-destination {:?} toolkit/bin/", real.path())).ok();
    fs::remove_file(sandbox.path("toolkit/bin/ptxas")).unwrap();
    let swap = r#"for word; do shift; case "$word" in --apply-controls=*) word=$(cat "${word#*=}");; esac; set -- "$@" "$word"; done"#;
    sandbox.script("toolkit/bin/ptxas", &format!("{swap}\nexec {:?} \"$@\"", root.join("bin/ptxas")));
    sandbox.set("CUDACXX", sandbox.path("toolkit/bin/nvcc"));

    sandbox.write(
        "spills.cu",
        SPILLS.replace("// tune:", "//").replace("__launch_bounds__(kBlock, MIN_BLOCKS)", ""),
    );
    sandbox.write("acf/lean", "--maxrregcount=24").write("acf/broken", "--no-such-option");
    let run = sandbox
        .tune("spills.cu --arch 90 --objective registers --controls none --acf acf --json")
        .ok()
        .says("refuses the controls file acf/broken");
    assert_eq!(
        (&run.json()["params"], &run.json()["figures"]["best"]["registers"]),
        (&json!({"option:apply-controls": "ptxas:acf/lean"}), &json!(24))
    );
    fs::remove_dir_all(sandbox.path("acf")).unwrap();
    sandbox
        .tune("nvcc --apply-controls spills_untimed_config.bin -arch=sm_90 -cubin -Xptxas=-v spills.cu")
        .ok()
        .says("Used 24 registers");
}
