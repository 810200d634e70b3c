//! The files that a run leaves, and the stored formats that must open for good.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Sandbox, host_program};

fn rows(sandbox: &Sandbox, name: &str) -> Vec<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_path(sandbox.path(name)).unwrap();
    reader.records().map(|row| row.unwrap().iter().map(String::from).collect()).collect()
}

#[test]
fn a_run_leaves_a_result_a_table_and_a_page_that_can_be_made_again() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", host_program("ms /= N; passed = N != 3;"));
    let result = sandbox
        .tune("app.cu --objective time --controls none --param N=2..4 --no-check --run-dir run --json")
        .ok()
        .json();
    assert_eq!(serde_json::from_str::<Value>(&sandbox.read("run/result.json")).unwrap(), result);
    let table = rows(&sandbox, "run/trials.csv");
    assert_eq!(
        table[0].join(" "),
        "search trial at seconds score:time invalid detail spill_bytes registers code_bytes N"
    );
    assert!(table.len() == 4 && table.iter().any(|row| row[4] == "2" && row[10] == "4"));

    let page = sandbox.read("run/report.html");
    let parts = [
        "Improved: 4.000x faster",
        "Unverified",
        "Baseline against winner",
        "Controls",
        "compiler's figures",
        "3 trials",
        "Where the time went",
        "Environment",
        "tune export",
    ];
    assert!(parts.map(|part| page.find(part).expect(part)).is_sorted());
    assert!(!page.contains("<script") && !page.contains("src=") && !page.contains("href="));
    fs::remove_file(sandbox.path("run/report.html")).unwrap();
    sandbox.tune("report run").ok().prints("run/report.html");
    assert_eq!(sandbox.read("run/report.html"), page);

    sandbox.tune("report tmp").refuses("holds no run");
    sandbox
        .write("run/result.json", r#"{"verdict": "improved", "speedup": "x"}"#)
        .tune("report run")
        .refuses("result.json");
}

#[test]
fn text_from_users_and_programs_stays_text() {
    let sandbox = Sandbox::new();
    let space = json!({"parameters": {"<i>name": ["</code><b>bold", "=1+1", "a,\"b\"\nc"], "N": [-1, 2]}});
    sandbox.write("space.json", space.to_string());
    sandbox.tune("search --space space.json --run-dir run -- sh -c '[ {N} = 2 ] && echo 1 || { echo \"<u>@oops\"; exit 1; }'").ok();
    let page = sandbox.read("run/report.html");
    assert!(page.contains("&lt;i&gt;name") && page.contains("&lt;u&gt;@oops"));
    assert!(!["<i>", "<b>bold", "<u>"].iter().any(|tag| page.contains(tag)));
    let cells = rows(&sandbox, "run/trials.csv").concat();
    assert!(
        ["'=1+1", "a,\"b\"\nc", "-1"].iter().all(|wanted| cells.iter().any(|cell| cell == wanted)),
        "{cells:?}"
    );
}

#[test]
fn the_page_stays_small_at_ten_thousand_trials() {
    let sandbox = Sandbox::new();
    let header = json!({"format": "warptune-journal", "version": 1, "search": {"objectives": [{"name": "score", "direction": "maximize"}]}});
    let trial = |n: usize| json!({"trial": n, "generation": 0, "params": {"N": n}, "score": (n * 7919 % 1000) as f64, "seconds": 0.1, "at": n, "details": {}});
    let lines: String =
        [header].into_iter().chain((0..10_000).map(trial)).map(|line| format!("{line}\n")).collect();
    sandbox.write("run/journal.jsonl", lines).tune("report run").ok();
    assert!(sandbox.bytes("run/report.html").len() < 200_000);
    assert_eq!(rows(&sandbox, "run/trials.csv").len(), 10_001);
}

/// These files are never to be changed. A new version of a format gets a folder of its own.
#[test]
fn the_files_of_version_1_open_whole() {
    let (sandbox, folder) =
        (Sandbox::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version-1"));
    for name in ["blob.bin", "space.json", "journal.jsonl", "in-place.jsonl", "job.json"] {
        sandbox.write(name, fs::read(folder.join(name)).unwrap());
    }
    let blob = sandbox.tune("show blob.bin --json").ok().json();
    let kinds: Vec<&Value> =
        blob["controls"].as_array().unwrap().iter().map(|control| &control["kind"]).collect();
    assert_eq!(kinds, ["macro", "option", "site", "acf"]);
    assert_eq!(
        [&blob["params"]["BLOCK"], &blob["tuned_for"]["arch"], &blob["slowdowns"]["registers:k"]],
        [&json!(256), &json!("sm_90"), &json!(1.25)]
    );

    let options =
        "--space space.json --objective time,size:max --continue-from journal.jsonl --evaluations 1";
    sandbox
        .tune(&format!("search {options} -- echo 9 0"))
        .ok()
        .says("Taking over 5 of the earlier run's 6 trials");
    let trials = warptune::SearchResult::from_journal(sandbox.path("in-place.jsonl")).unwrap();
    assert_eq!((trials.trials().len(), trials.best().unwrap().config().to_string()), (3, "VARIANT=1".into()));
    sandbox.tune("report .").ok();

    sandbox.write(
        "matmul.cu",
        "__global__ void matmul(int*) { static_assert(TILE_M + TILE_N + TILE_K + WORK_M + WORK_N); }",
    );
    sandbox
        .tune("job.json --controls none --generations 1 --pool-size 2")
        .ok()
        .says("TILE_M, TILE_N, TILE_K, WORK_M, WORK_N");
}

#[test]
fn completions_are_printed_for_each_shell() {
    for shell in ["bash", "zsh", "fish"] {
        Sandbox::new().tune(&format!("completions {shell}")).ok().prints("benchmark-only").prints("doctor");
    }
}
