//! Nothing of the user's is lost.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Stdio;

use serde_json::json;

use crate::support::{Sandbox, TUNE, blob, host_program, wait_until};

const KERNEL: &str = "#ifndef N\n#define N 1\n#endif\n__global__ void k(int* p) { *p = N; }";
const SEARCH: &str = "search --param N=1,2";

fn define(value: i32) -> Vec<u8> {
    blob(&[json!({"kind": "macro", "name": "N", "value": value})])
}

#[test]
fn a_run_that_finds_nothing_keeps_the_earlier_blob_and_says_where() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", host_program("ms *= N;")).write("store/best.bin", define(7));
    symlink("store/best.bin", sandbox.path("best.bin")).unwrap();
    let line = "app.cu --objective time --controls none --param N=2 --runs 1 -o best.bin --json";
    let run = sandbox.tune(line).ok().says("best.bin held an earlier result");
    let kept = run.json()["earlier_config_path"].as_str().unwrap().to_owned();
    assert_eq!((sandbox.bytes(&kept), &run.json()["verdict"]), (define(7), &json!("no_gain")));
    run.says(&format!("cp {kept} best.bin"));
    assert!(sandbox.path("best.bin").is_symlink());
    sandbox.tune("show store/best.bin").prints("no controls");
}

#[test]
fn each_config_that_a_search_replaces_is_kept() {
    let sandbox = Sandbox::new();
    let search = |more: &str| sandbox.tune(&format!("{SEARCH} {more} --json -- echo {{N}}")).ok().json();
    symlink("not made yet.json", sandbox.path("best.json")).unwrap();
    assert_eq!(search("-o best.json")["earlier_config_path"], json!(null));
    assert_eq!(search("-o best.json")["earlier_config_path"], json!(null));
    let earlier = sandbox.read("not made yet.json");
    let result = search("-o best.json --maximize");
    assert_eq!(sandbox.read(result["earlier_config_path"].as_str().unwrap()), earlier);
    assert!(sandbox.read("not made yet.json").contains('2'));

    symlink("loop", sandbox.path("loop")).unwrap();
    sandbox.tune(&format!("{SEARCH} -o loop -- echo 1")).refuses("symbolic links");
}

#[test]
fn a_run_folder_never_costs_a_file_that_tune_did_not_write() {
    let sandbox = Sandbox::new();
    let search = |folder: &str, script: &str| {
        sandbox.tune(&format!("{SEARCH} --run-dir {folder} -- sh -c '{script}'"))
    };
    for name in ["report.html", "trials.csv", "result.json", "best_config.json"] {
        sandbox.write(&format!("{name}.d/{name}"), "mine");
        search(&format!("{name}.d"), "echo 1").refuses(&format!("would replace {name}.d/{name}"));
        assert_eq!(fs::read_dir(sandbox.path(&format!("{name}.d"))).unwrap().count(), 1);
    }
    sandbox.write("k.cu", KERNEL).tune("k.cu --run-dir report.html.d").refuses("would replace");
    sandbox.write("notes/journal.jsonl", "{\"mine\": 1}");
    search("notes --resume", "echo 1").refuses("not a warptune journal");
    assert_eq!(sandbox.read("notes/journal.jsonl"), "{\"mine\": 1}");

    search("run", "echo mine > run/report.html; echo 1").ok().says("kept as run/earlier_report.html");
    assert_eq!(sandbox.read("run/earlier_report.html"), "mine\n");
    assert_eq!(sandbox.tune("report run").ok().stderr, "");
    sandbox.write("b.bin", define(2)).tune("export b.bin --out-dir run").ok();
    assert!(sandbox.path("run/result.json").exists());
    sandbox.write("run/trials.csv", "annotated").tune("report run").ok().says("run/earlier_trials.csv");
    assert_eq!(sandbox.read("run/earlier_trials.csv"), "annotated");
}

#[test]
fn a_manifest_of_version_1_is_read() {
    let sandbox = Sandbox::new();
    sandbox.write("out/.warptune-export.json", include_str!("../fixtures/manifest-1.json"));
    sandbox.write("out/nvcc.options", "-UN\n-DN=2\n").write("b.bin", define(3));
    sandbox.tune("export b.bin --out-dir out").ok();
    assert_eq!(sandbox.read("out/nvcc.options"), "-UN\n-DN=3\n");
}

#[test]
fn an_export_replaces_no_edited_file() {
    let sandbox = Sandbox::new();
    let export = |value| sandbox.write("b.bin", define(value)).tune("export b.bin --out-dir out");
    export(2).ok();
    export(3).ok();
    let edited = sandbox.read("out/nvcc.options") + "-lineinfo\n";
    sandbox.write("out/nvcc.options", &edited);
    export(4).refuses("out/nvcc.options, which has been edited");
    assert_eq!(sandbox.read("out/nvcc.options"), edited);

    // The first release listed an export's files by name alone.
    fs::remove_file(sandbox.path("out/.warptune-export.json")).unwrap();
    sandbox.write("out/.warptune-export", "nvcc.options");
    export(4).ok().says("kept as out/earlier_nvcc.options");
    assert_eq!(sandbox.read("out/earlier_nvcc.options"), edited);
}

#[test]
fn a_run_folder_that_is_deleted_in_mid_run_is_made_again() {
    let sandbox = Sandbox::new();
    sandbox.tune(&format!("{SEARCH} --run-dir a/run -o best.json -- sh -c 'rm -rf a; echo {{N}}'")).ok();
    assert_eq!(
        (sandbox.trials("a/run").len(), sandbox.read("best.json")),
        (2, sandbox.read("a/run/best_config.json"))
    );

    sandbox.write("app.cu", host_program("ms /= N; system(\"rm -rf warptune-runs\");"));
    let result = sandbox.tune("app.cu --objective time --controls none --param N=2 --json").ok().json();
    let run = result["run_dir"].as_str().unwrap();
    assert_eq!((&result["speedup"], sandbox.trials(run).len()), (&json!(2.0), 1));
    assert!(sandbox.read(&format!("{run}/report.html")).contains("Improved"));
    sandbox.tune("show app_best_config.bin").prints("N = 2");
}

/// nvcc makes the object, and the host's compiler the program.
fn write_project(sandbox: &Sandbox, body: &str) {
    let build = "set -e
        [ app.o -nt app.cu ] || nvcc -arch=sm_90 -c app.cu
        [ app -nt app.o ] || g++ app.o -o app -L\"${CUDACXX%/*}/../lib\" -L\"${CUDACXX%/*}/../lib64\" -lcudart_static -ldl -lrt -lpthread";
    sandbox.write("app.cu", host_program(body)).write("build.sh", build);
}

const PROJECT: &str = "--build 'sh build.sh' --run ./app --objective time --controls none --runs 1";

#[test]
fn two_runs_in_one_folder_take_turns_and_any_other_build_is_noticed() {
    let sandbox = Sandbox::new();
    write_project(
        &sandbox,
        "ms *= N; fclose(fopen(\"started\", \"w\")); while (access(\"go\", F_OK)) usleep(9999);",
    );
    let start = |value: i32| {
        let mut command = sandbox
            .command(TUNE, &format!("{PROJECT} --param N={value} --run-dir run{value} -o {value}.bin"));
        command
            .stdout(Stdio::null())
            .stderr(fs::File::create(sandbox.path(&format!("log{value}"))).unwrap())
            .spawn()
            .unwrap()
    };
    let mut first = start(2);
    wait_until(|| sandbox.path("started").exists());
    let mut second = start(3);
    wait_until(|| sandbox.read("log3").contains("Waiting for another tune"));
    sandbox.write("go", "");
    assert!(first.wait().unwrap().success() && second.wait().unwrap().success());
    assert_eq!(["run2", "run3"].map(|run| sandbox.trials(run)[0]["score"].clone()), [16.0, 24.0]);
    assert!(!sandbox.path("app").exists() && !sandbox.path("app.o").exists());

    let meddling = PROJECT.replace("./app", "'./app; touch app'");
    sandbox.tune(&format!("{meddling} --param N=2")).exits(1).says("app changed after the build");
}

#[test]
fn a_killed_run_leaves_no_candidate_as_the_users_build() {
    let sandbox = Sandbox::new();
    write_project(&sandbox, "if (N > 1) fclose(fopen(\"candidate\", \"w\")), pause();");
    sandbox.write("build.sh", sandbox.read("build.sh") + "\nar rs new.a app.o; ar rs mine.a app.o; rm app.o");
    sandbox.run("cp", "/bin/true unrelated").ok();
    sandbox.run("ar", "rs mine.a unrelated").ok();
    let mut tune =
        sandbox.command(TUNE, &format!("{PROJECT} --param N=2")).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| sandbox.path("candidate").exists());
    tune.kill().and_then(|()| tune.wait()).unwrap();
    wait_until(|| sandbox.processes().is_empty());
    assert_eq!(
        ["new.a", "app", "mine.a", "unrelated"].map(|name| sandbox.path(name).exists()),
        [false, false, true, true]
    );
}
