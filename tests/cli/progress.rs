//! A run that finds no gain shows the figures that decided it.

use serde_json::json;

use crate::support::{Sandbox, host_program};

#[test]
fn the_terminal_the_json_and_the_report_all_have_them() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", host_program("ms += N == 2 ? 8 : N == 3 ? 0.5 : 0;"));
    for (value, stage, closest, words) in [
        (2, "search", 16.0, "best took 16.00 ms, far behind the baseline"),
        (3, "confirmation", 8.5, "the closest took 8.500 ms and the baseline 8.000 ms"),
    ] {
        let line = format!("app.cu --objective time --controls none --param N={value} --run-dir {stage}");
        sandbox.tune(&line).ok().prints("No gain").prints(words);
        let result: serde_json::Value =
            serde_json::from_str(&sandbox.read(&format!("{stage}/result.json"))).unwrap();
        let figures =
            ["stage", "baseline", "closest", "is_total"].map(|name| result["shortfall"][name].clone());
        assert_eq!(json!(figures), json!([stage, 8.0, closest, false]));
        assert!(sandbox.read(&format!("{stage}/report.html")).contains(words));
    }
}
