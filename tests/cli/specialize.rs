//! Kernels with a second body for the facts of their launches. gpu.rs runs the public functions here on a real GPU.

use lazy_regex::regex;
use serde_json::{Value, json};

use crate::in_place::planted;
use crate::support::{Sandbox, blob, site, toolkits};

const WIDE: &str = "_Z6filterIyEv6WindowPT_imj";
const NARROW: &str = "_Z6filterIjEv6WindowPT_imj";
const DIVIDE: &str = "_Z6divideIJijxyiyEEvPK5uint4PyDpT_";
/// The usual ones, and then others that each miss a guard in one way.
const ARGUMENTS: [&str; 6] = ["", "13", "12 999", "12 1000 256", "12 1000 128 1", "12 1000 128 0 0"];

pub fn facts(name: &str, mangled: &str, facts: &[&str]) -> Vec<Value> {
    let instance = format!("{name}@{:.8}", blake3::hash(mangled.as_bytes()).to_hex());
    let control = |(subject, claim)| site("assume", &format!("{instance}:{subject}"), "app.cu", claim);
    facts.iter().filter_map(|fact| fact.split_once(": ")).map(control).collect()
}

/// Has fixtures/guarded.cu, and a blob with facts that hold when that has no arguments.
fn guarded(sandbox: Sandbox) -> Sandbox {
    let shared = [
        "arg0: b64 % 16",
        "arg0+8: b32 == 12",
        "arg0+12: b8 == 1",
        "arg0+14: b16 == -3",
        "blockDim.x: b32 == 128",
    ];
    let divisors = [
        "arg2: b32 == 1000",
        "arg3: b32 == 7",
        "arg4: b64 == 120",
        "arg5: b64 == 1000003",
        "arg6: b32 == 64",
    ];
    let controls = [
        facts("filter", WIDE, &[&shared[..], &["arg2: b32 == 1000", "arg3: b64 == 7000"]].concat()),
        facts("filter", NARROW, &[&shared[..], &["arg2: b32 == 1001", "arg3: b64 == 7"]].concat()),
        facts("divide", DIVIDE, &[&divisors[..], &["arg7: b64 == 19", "arg0: b64 % 16"]].concat()),
        vec![site("prefetch", "filter", "app.cu", "64B"), site("lookahead", "filter", "app.cu", 2)],
    ];
    sandbox
        .write("app.cu", include_str!("../fixtures/guarded.cu"))
        .write("facts.bin", blob(&controls.concat()));
    sandbox
}

/// The first and the second body of a kernel.
pub fn bodies<'a>(ptx: &'a str, mangled: &str) -> [&'a str; 2] {
    let kernel = ptx.split(".entry ").find(|text| text.starts_with(mangled)).unwrap();
    kernel.split_once("$warptune_specialized:").unwrap().into()
}

fn divisions(body: &str) -> usize {
    regex!(r"\b(?:div|rem)\.").find_iter(body).count()
}

#[test]
fn the_front_end_gets_the_facts_of_each_instance_and_a_pack_has_them_folded_in() {
    let mut sandbox = guarded(Sandbox::new());
    for toolkit in toolkits() {
        sandbox.set("CUDACXX", toolkit.path());
        let built =
            "nvcc --apply-controls facts.bin -std=c++17 -arch=sm_90 -lineinfo -Werror all-warnings app.cu";
        assert_eq!(sandbox.tune(&format!("{built} -c -o app.o")).ok().stderr, "");
        sandbox.tune(&format!("{built} -ptx -o app.ptx")).ok();
        let ptx = sandbox.read("app.ptx");
        for mangled in [WIDE, NARROW, DIVIDE] {
            let [first, second] = bodies(&ptx, mangled);
            assert!(divisions(first) > 0 && divisions(second) == 0, "{second}");
            assert!(!second.contains(".shared .align"));
        }
        // Only the front end unrolls the loop over the taps.
        assert_eq!([WIDE, NARROW].map(|it| bodies(&ptx, it)[1].matches("ld.global").count()), [12, 12]);
    }
}

#[test]
fn facts_apply_to_ptx_alone_and_to_debug_and_relocatable_code() {
    let sandbox = guarded(Sandbox::new());
    sandbox.tune("nvcc -std=c++17 -arch=sm_90 -ptx app.cu -o plain.ptx").ok();
    sandbox.tune("nvcc --apply-controls facts.bin -arch=sm_90 -cubin plain.ptx -o folded.cubin").ok();
    sandbox.tune("nvcc -arch=sm_90 -cubin plain.ptx -o plain.cubin").ok();
    let plain = sandbox.machine_code("plain.cubin");
    assert!(sandbox.machine_code("folded.cubin").iter().all(|code| !plain.contains(code)));
    for options in ["-G -arch=sm_90 --ignore-missing-sites", "-rdc=true -arch=sm_100"] {
        sandbox.tune(&format!("nvcc --apply-controls facts.bin -std=c++17 {options} -c app.cu")).ok();
    }
}

#[test]
fn arithmetic_on_floats_that_are_known_is_done_by_the_compiler() {
    let mut sandbox = Sandbox::new();
    let source = "template <class T> __global__ void step(T* u, const T dt, T dx) { u[threadIdx.x] *= dt / (dx * dx); }
        template __global__ void step(double*, double, double);
        template __global__ void step(float*, float, float);";
    let [wide, narrow] = ["_Z4stepIdEvPT_S0_S0_", "_Z4stepIfEvPT_S0_S0_"];
    let [wide_facts, narrow_facts] = [
        [1, 2].map(|position| format!("arg{position}: b64 == {}", (-0.125_f64).to_bits().cast_signed())),
        [1, 2].map(|position| format!("arg{position}: b32 == {}", 0.25_f32.to_bits())),
    ];
    let controls =
        [(wide, wide_facts), (narrow, narrow_facts)].map(|(name, [a, b])| facts("step", name, &[&a, &b]));
    sandbox.write("app.cu", source).write("facts.bin", blob(&controls.concat()));
    for toolkit in toolkits() {
        sandbox.set("CUDACXX", toolkit.path());
        sandbox.tune("nvcc --apply-controls facts.bin -arch=sm_90 -cubin app.cu").ok();
        sandbox.tune("nvcc --apply-controls facts.bin -arch=sm_90 -ptx app.cu").ok();
        let ptx = sandbox.read("app.ptx");
        // The quotients are -8 and 4.
        for (mangled, quotient) in [(wide, "0dC020000000000000"), (narrow, "0f40800000")] {
            let [first, second] = bodies(&ptx, mangled);
            assert!(divisions(first) == 1 && divisions(second) == 0 && second.contains(quotient), "{second}");
        }
    }
}

fn with_proportion(sandbox: Sandbox) -> Sandbox {
    sandbox.write("app.cu", include_str!("../fixtures/proportion.cu"));
    sandbox.write("proportion.cuh", include_str!("../fixtures/proportion.cuh"));
    sandbox
}

#[test]
fn a_float_that_stays_the_same_is_assumed_and_shown_as_a_float() {
    let sandbox = with_proportion(Sandbox::with_simulator());
    let search = "--controls none --specialize auto --generations 1 --pool-size 4 --json";
    let result = sandbox.tune(&format!("{search} app.cu --run-dir run")).ok().json();
    assert!(result["kernels"][0]["changes"].to_string().contains("where whole is 0.5\""), "{result}");
    assert!(!sandbox.read("run/in-place.jsonl").contains(":arg3"), "the step changes");

    sandbox.tune("nvcc -arch=sm_90 app.cu -o app").ok();
    sandbox.tune(&format!("{search} --run-dir alone -- ./app")).ok();
    assert!(!sandbox.read("alone/in-place.jsonl").contains(":arg2"), "PTX alone has no use for a float");
}

#[test]
fn the_agent_runs_the_original_where_a_fact_that_always_held_fails() {
    let sandbox = with_proportion(Sandbox::with_simulator());
    let run = sandbox.tune("app.cu --controls none --specialize auto --generations 1 --pool-size 4").ok();
    assert!(!run.stderr.contains("fail a guard"), "{}", run.stderr);
    sandbox.tune("nvcc -arch=sm_90 app.cu -o app").ok();
    let served = |whole| {
        let run =
            sandbox.tune(&format!("exec --count --apply-controls app_best_config.bin -- ./app {whole}"));
        let counts = Vec::from_iter(
            regex!(r"served (\d+)").captures_iter(&run.ok().stderr).map(|it| it[1].to_owned()),
        );
        counts.iter().map(|it| it.parse::<usize>().unwrap()).sum::<usize>()
    };
    assert_eq!(["0.5", "0.3"].map(served), [3, 0]);
}

#[test]
fn a_build_that_slows_other_launches_comes_with_a_warning() {
    let mut sandbox = with_proportion(Sandbox::with_simulator());
    sandbox.set("SIMULATED_GENERAL_BODY", "slow");
    let search = "app.cu --controls none --specialize auto --generations 1 --pool-size 4 --json";
    let result = sandbox.tune(search).ok().json();
    assert_eq!(result["verdict"], "improved");
    assert!(result["warnings"].to_string().contains("with the winner's guards failed"), "{result}");
    assert!(!result["params"].to_string().contains("miss-guard"), "{result}");
}

#[test]
fn a_winner_whose_general_body_is_wrong_is_not_saved() {
    let mut sandbox = with_proportion(Sandbox::with_simulator());
    sandbox.set("SIMULATED_GENERAL_BODY", "idle");
    let search = "app.cu --controls none --specialize auto --generations 1 --pool-size 4 --json";
    let result = sandbox.tune(search).ok().json();
    assert_eq!([&result["verdict"], &result["exec_speedup"]], [&json!("no_gain"), &Value::Null]);
    assert!(result["warnings"].to_string().contains("dropped for its general body"), "{result}");
}

pub fn results_are_the_same_whether_a_float_is_known_or_not(sandbox: Sandbox) {
    let sandbox = with_proportion(sandbox);
    let known = ["arg1: b32 == 605178149", "arg2: b32 == 1056964608"];
    sandbox.write("facts.bin", blob(&facts("proportion", "_Z10proportionPffffi", &known)));
    sandbox.tune("nvcc -arch=sm_90 app.cu -o plain").ok();
    sandbox.tune("nvcc --apply-controls facts.bin -arch=sm_90 app.cu -o guarded").ok();
    for arguments in ["", "0.3", "-0.5"] {
        let [plain, guarded] =
            ["./plain", "./guarded"].map(|it| sandbox.run(it, arguments).ok().prints("result").stdout);
        assert_eq!(plain, guarded, "{arguments}");
    }
}

#[test]
fn a_build_with_a_known_float_runs() {
    results_are_the_same_whether_a_float_is_known_or_not(Sandbox::with_simulator());
}

#[test]
fn a_fact_that_is_malformed_or_about_nothing_is_refused() {
    let sandbox = guarded(Sandbox::new());
    let build = |fact| {
        sandbox.write("facts.bin", blob(&facts("filter", WIDE, &[fact])));
        sandbox.tune("nvcc --apply-controls facts.bin -std=c++17 -arch=sm_90 -cubin app.cu")
    };
    build("arg2: b32 == 1; trap").refuses("cannot have the value");
    build("arg9: b32 == 1").refuses(":arg9");
    assert!(!sandbox.path("app.cubin").exists());
}

#[test]
fn only_what_stays_the_same_is_offered_and_only_unless_it_is_turned_off() {
    let sandbox = planted(Sandbox::with_simulator());
    sandbox.write("app.cu", include_str!("../fixtures/swapped.cu"));
    let tried = |run: &str, options: &str| {
        sandbox
            .tune(&format!("app.cu {options} --generations 1 --pool-size 3 --run-dir {run} -o {run}.bin"))
            .ok();
        let trials = sandbox.journal(&format!("{run}/in-place.jsonl"));
        let first =
            trials.iter().find(|trial| trial["trial"] == 0).unwrap()["params"].as_object().unwrap().clone();
        let fact = |(name, value): (String, Value)| {
            Some((name.strip_prefix("assume:")?.split_once(':')?.1.into(), value))
        };
        Value::from_iter(first.into_iter().filter_map::<(String, Value), _>(fact))
    };
    // The count of cycles goes up with each launch.
    let expected = json!({
        "arg0": "b64 % 16", "arg1": "b64 % 16", "arg2": "b32 == 4096", "blockDim.x": "b32 == 64", "gridDim.x": "b32 == 8",
    });
    assert_eq!(
        [tried("auto", ""), tried("alone", "--controls none --specialize auto")],
        [expected.clone(), expected]
    );
    assert_eq!([tried("off", "--specialize off"), tried("ptx", "--controls ptx")], [json!({}), json!({})]);
}

pub fn results_are_the_same_whether_a_guard_is_hit_or_missed(sandbox: Sandbox) {
    let sandbox = guarded(sandbox);
    let build = "nvcc -std=c++17 -arch=sm_90 app.cu";
    sandbox.tune(&format!("{build} -o plain")).ok();
    sandbox.tune(&format!("{build} --apply-controls facts.bin -o guarded")).ok();
    let run =
        sandbox.tune("--controls none --specialize auto --time-budget 3 -o plain.bin --json -- ./plain").ok();
    println!("{}", run.stderr);
    let result = run.json();
    assert_eq!(
        [&result["verdict"], &result["verified"], &result["invalid"]],
        [&json!("improved"), &json!(true), &json!(0)]
    );
    assert_ne!(result["kernels"][0]["guard"]["facts"], json!([]));
    for arguments in ARGUMENTS {
        let expected = sandbox.run("./plain", arguments).ok().prints("hash").stdout;
        assert_eq!(sandbox.run("./guarded", arguments).ok().stdout, expected, "{arguments}");
        let swapped =
            sandbox.tune(&format!("exec --strict --apply-controls plain.bin -- ./plain {arguments}"));
        assert_eq!(swapped.ok().stdout, expected, "{arguments}");
    }
}

#[test]
fn each_kernel_is_scored_by_its_own_time() {
    let sandbox = planted(Sandbox::with_simulator());
    sandbox
        .tune(
            "app.cu --kernel scale --kernel tiny --controls ptx --generations 2 --pool-size 4 --run-dir run",
        )
        .ok();
    let trials = sandbox.journal("run/in-place.jsonl");
    for trial in &trials {
        let terms: [f64; 2] =
            serde_json::from_value(trial["details"]["terms"].clone()).unwrap_or_else(|_| panic!("{trial}"));
        assert!((terms.iter().sum::<f64>() / trial["score"].as_f64().unwrap() - 1.0).abs() < 0.01, "{trial}");
    }
    assert_eq!(trials.len(), 8);
}
