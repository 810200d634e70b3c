//! Several objectives for a CUDA program.

use serde_json::{Value, json};

use crate::in_place::{planted, without_spare_kernels};
use crate::support::{Sandbox, host_program};

/// It holds 80 values at once, so each cap on its registers costs spills.
const CROWDED: &str = r#"__global__ void reverse(volatile float* data) {
    float held[80];
    #pragma unroll
    for (int i = 0; i < 80; i++) held[i] = data[i * 32 + threadIdx.x];
    #pragma unroll
    for (int i = 0; i < 80; i++) data[i * 32 + threadIdx.x] = held[79 - i];
}"#;

fn front(result: &Value) -> &[Value] {
    result["front"].as_array().unwrap()
}

#[test]
fn each_trade_off_between_figures_is_saved_and_gives_its_figures() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", CROWDED);
    let result =
        sandbox.tune("app.cu --objective registers,spills --controls ptx --generations 2 --json").ok().json();
    let scores: Vec<[f64; 2]> =
        front(&result).iter().map(|entry| serde_json::from_value(entry["scores"].clone()).unwrap()).collect();
    assert!(scores.len() > 1 && scores.is_sorted_by(|a, b| a[0] < b[0] && a[1] > b[1]), "{scores:?}");
    assert_eq!(result["figures"]["best"], front(&result)[0]["figures"]);
    for entry in front(&result) {
        let replay = sandbox
            .tune(&format!("app.cu --benchmark-only --json --apply-controls {}", entry["config_path"]))
            .ok()
            .json();
        assert_eq!(replay["figures"]["best"], entry["figures"]);
    }
    sandbox.tune("app.cu --objective auto,spills").refuses("auto cannot be one of several");
}

#[test]
fn a_timed_front_is_drawn_from_fresh_runs() {
    let sandbox = Sandbox::with_fake_gpu(9, 0, 13000);
    let kernel = "#ifndef N\n#define N 1\n#endif\n__global__ void grows(volatile int* out) {\n#pragma unroll\nfor (int i = 0; i < 40 * N; i++) out[i] = i; }\n";
    // 3 is no faster than 2. 4 looks the fastest in the search's three runs, and is slow from then on.
    let body = r#"ms = N == 1 ? 8 : 4;
        if (N == 4) { FILE* runs = fopen("runs", "a"); fputc(0, runs); ms = ftell(runs) <= 3 ? 1 : 9; }"#;
    sandbox.write("app.cu", format!("{kernel}{}", host_program(body)));
    let line = "app.cu --objective code-size,time --timing whole --controls none --param N=1..4";
    let result = sandbox.tune(&format!("{line} --json")).ok().json();
    let found: Vec<Value> = front(&result)
        .iter()
        .map(|entry| json!([entry["params"], entry["scores"][0].as_f64().map(f64::round)]))
        .collect();
    assert_eq!(found, [json!([{"N": 2}, 4.0]), json!([{}, 8.0])]);
    sandbox.tune(line).ok().prints("front_1_config.bin: 4.000 ms, 2.000x (").prints("(as written)");
}

#[test]
fn a_front_found_in_place_is_verified() {
    let sandbox = without_spare_kernels(planted(Sandbox::with_simulator()));
    let line = "app.cu --objective time,code-size --timing in-place --controls none --param VARIANT=0..3 --exec-args quiet --json";
    let result = sandbox.tune(line).ok().says("of the front against the baseline").json();
    assert_eq!(front(&result)[0]["params"], json!({"VARIANT": 1}));
    assert!(
        front(&result)
            .iter()
            .all(|entry| entry["verified"] == true && entry["params"]["VARIANT"].as_i64() < Some(2))
    );
}
