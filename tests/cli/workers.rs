//! Workers that are started on this machine: the protocol, and all that can go wrong with them.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use warptune::{Parameter, Remote, Search, Space};

use crate::support::{Ran, Sandbox, TOOLKIT, TUNE, host_program, wait_until};

/// Prints its argument. It waits until `workers` have come, and kills the one that first gets trial 9.
pub fn killing_script(sandbox: &Sandbox, workers: usize) -> String {
    let marks = sandbox.path("marks").display().to_string();
    format!(
        "mkdir -p '{marks}/seen/'$TUNE_WORKER
        while [ $(ls '{marks}/seen' | wc -l) -lt {workers} ]; do sleep 0.05; done
        [ $TUNE_TRIAL = 9 ] && mkdir '{marks}/killed' && kill -9 $PPID && sleep 600
        echo $1"
    )
}

/// It is fastest with the largest N, and kills the worker that first runs it with 3.
pub fn killing_program(sandbox: &Sandbox) -> String {
    let mark = sandbox.path("program-killed").display().to_string();
    let body =
        format!("ms /= N; if (N == 3 && mkdir(\"{mark}\", 0700) == 0) kill(getppid(), SIGKILL), pause();");
    format!("#include <csignal>\n#include <sys/stat.h>\n{}", host_program(&body))
}

/// Checks that each trial is there once, with a score. Gives how many workers had a part.
pub fn check_whole(sandbox: &Sandbox, journal: &str, count: u64) -> usize {
    let trials = sandbox.journal(journal);
    let mut indices: Vec<u64> = trials
        .iter()
        .filter(|trial| trial["score"].is_f64())
        .map(|trial| trial["trial"].as_u64().unwrap())
        .collect();
    indices.sort_unstable();
    assert_eq!((indices, trials.len() as u64), ((0..count).collect(), count), "{trials:?}");
    trials.iter().map(|trial| trial["details"]["worker"].as_u64().unwrap()).collect::<HashSet<_>>().len()
}

fn talk(sandbox: &Sandbox, messages: &[Value]) -> (Ran, Vec<Value>) {
    let mut child = sandbox
        .command(TUNE, "worker")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
    messages.iter().for_each(|message| drop(writeln!(input, "{message}")));
    let mut heard = Vec::new();
    for line in output.lines() {
        heard.push(serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        if heard.last().unwrap().get("done").is_some() {
            break;
        }
    }
    drop(input);
    (child.wait_with_output().unwrap().into(), heard)
}

#[test]
fn a_worker_keeps_files_in_its_folder_and_ends_with_its_input() {
    let sandbox = Sandbox::with_fake_gpu(9, 0, 13000);
    let hash = blake3::hash(b"42\n").to_string();
    let part = |hash: &str| json!({"part": {"hash": hash, "base64": "NDIK", "is_last": true}});
    let place = |path: &str| json!({"place": {"files": [{"path": path, "hash": hash, "is_program": false}], "folders": [], "folder": "a", "is_shared": false}});
    let call = |id: u64, words: &[&str]| {
        let task = json!({"words": words, "environment": [], "is_program_tuned": false, "objectives": ["score"], "timeout": {"secs": 900, "nanos": 0}});
        json!({"call": {"id": id, "kind": "command", "task": task}})
    };
    let (run, heard) =
        talk(&sandbox, &[part(&hash), place("a/n"), call(0, &["sleep", "600"]), call(1, &["cat", "n"])]);
    run.ok();
    let hello = &heard[0]["hello"];
    assert_eq!([&hello["gpu"], &hello["driver"]], ["Test GPU (sm_90)", "for CUDA 13.0"]);
    assert!(hello["toolkit"].as_str().unwrap().starts_with(&TOOLKIT.version().to_string()));
    let done = &heard.last().unwrap()["done"];
    assert_eq!((&done["id"], &done["result"]["Ok"][0]["value"]), (&json!(1), &json!(42.0)));

    let outside = sandbox.path("outside").display().to_string();
    for (messages, cause) in [
        (vec![part(&hash), place("../../../outside")], "leads out"),
        (vec![part(&hash), place(&outside)], "leads out"),
        (vec![part(&"0".repeat(64))], "does not have the hash"),
        (vec![part("../x")], "cannot be read"),
        (vec![json!({"dance": {}})], "cannot be read"),
    ] {
        assert!(talk(&sandbox, &messages).0.says(cause).status > Some(0));
    }
    wait_until(|| sandbox.processes().is_empty());
    assert!(
        !sandbox.path("outside").exists() && std::fs::read_dir(sandbox.path("tmp")).unwrap().count() == 0
    );
}

#[test]
fn each_file_is_sent_once_and_a_killed_worker_loses_no_trial() {
    let sandbox = Sandbox::new();
    sandbox.write("score.sh", format!("cmp data/a data/deep/b || exit\n{}", killing_script(&sandbox, 2)));
    sandbox.write("data/a", "twins").write("data/deep/b", "twins");
    let run = sandbox.tune(
        "search --param N=1..24 --run-dir run --remote exec:env --workers 2 --send data -- sh score.sh {N}",
    );
    run.ok().says("is lost").says("another is being started").prints("N = 1\n");
    assert_eq!(check_whole(&sandbox, "run/journal.jsonl", 24), 2);

    sandbox.script("spy", &format!("tee heard | {TUNE} worker"));
    sandbox.tune("search --param N=1..3 --remote 'exec:./spy tune worker' --send data -- echo {N}").ok();
    assert_eq!(sandbox.read("heard").matches("{\"part\"").count(), 1);
    wait_until(|| sandbox.processes().is_empty());
}

#[test]
fn a_stalled_worker_is_replaced_a_late_one_joins_and_a_killer_is_blamed() {
    let sandbox = Sandbox::new();
    let marks = sandbox.path("").display().to_string();
    sandbox.script("late", "while [ ! -e stalled ]; do sleep 0.05; done; exec \"$@\"");
    sandbox.write(
        "score.sh",
        format!("[ $1 = 7 ] && kill -9 $PPID\n[ $TUNE_TRIAL = 2 ] && mkdir '{marks}/stalled' && kill -STOP $PPID\nsleep 0.1; echo $1"),
    );
    let remote = "--remote exec:env --remote exec:./late --worker-timeout 3 --jobs 2";
    let run =
        sandbox.tune(&format!("search --param N=1..20 --run-dir run --json {remote} -- sh score.sh {{N}}"));
    let result = run.ok().says("silent for 3s").says("Started worker 2").json();
    assert_eq!([&result["trials"], &result["invalid"]], [20, 1]);
    let trials = sandbox.trials("run");
    assert!(
        trials.iter().all(|trial| trial["invalid"].is_null() != (trial["params"]["N"] == 7)),
        "{trials:?}"
    );
    wait_until(|| sandbox.processes().is_empty());
}

#[test]
fn a_bad_machine_is_blamed_and_not_the_candidates_that_it_gets() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "sub/score",
        "[ \"$BAD\" = kills ] && kill -9 $PPID; [ -n \"$BAD\" ] && exit 1; sleep 0.2; echo $1",
    );
    sandbox.script("late", "sleep 1; exec \"$@\"");
    for (run, bad, warning) in [
        ("a", "env BAD=kills", "is lost"),
        ("b", "env BAD=fails", "succeeds elsewhere"),
        ("c", "false", "did not start"),
    ] {
        let line = format!(
            "search --param N=1..12 --run-dir {run} --remote \"exec:{bad}\" --remote exec:./late -- sub/score {{N}}"
        );
        let stderr = sandbox.tune(&line).ok().says(warning).stderr;
        assert_eq!(check_whole(&sandbox, &format!("{run}/journal.jsonl"), 12), 1);
        assert!(stderr.matches("Started worker 1").count() <= 5, "{stderr}");
    }
    // Killers that come in a row do not end a search that has one worker.
    let killers = "sh -c '[ $0 -gt 2 -a $0 -lt 7 ] && kill -9 $PPID; echo $0' {N}";
    let result =
        sandbox.tune(&format!("search --param N=1..8 --json --remote exec:env -- {killers}")).ok().json();
    assert_eq!([&result["trials"], &result["invalid"]], [8, 4]);
}

#[test]
fn a_late_worker_gets_the_files_as_they_were() {
    let sandbox = Sandbox::new();
    sandbox.write("real/n", "5").write("large", vec![0; 17 << 20]).write("tree/.keep", "");
    sandbox.run("ln", "-s ../real tree/link").ok();
    sandbox.run("ln", "-s . tree/loop").ok();
    sandbox.script("editor", "echo 9 | tee real/n >> large; exec \"$@\"");
    let search = "search --param F=tree/link/n,real/n --json --remote exec:./editor --send tree";
    assert_eq!(sandbox.tune(&format!("{search} -- cat {{F}}")).ok().json()["best"], 5.0);
    sandbox.tune(&format!("{search} --send large -- cat {{F}}")).refuses("large has changed");
}

#[test]
fn workers_that_cannot_work_say_why() {
    let sandbox = Sandbox::new();
    let search = |remote: &str| sandbox.tune(&format!("search --param N=1..4 {remote} -- echo {{N}}"));
    search("--remote gpu1").refuses("ssh://");
    search("--workers 2").refuses("needs --remote");
    search("--remote exec:env --send gone").refuses("cannot read gone");
    search("--remote exec:nowhere").exits(1).says("cannot run nowhere");
    search("--remote exec:env --gpu H100").exits(1).says("no H100");
    search("--remote 'exec:sh -c \"echo no quota >&2; exit 9\"'").exits(1).says("status 9").says("no quota");
    search("--remote exec:false --remote exec:env").ok();
    sandbox
        .script("old", r#"echo 'motd{"hello":{"identity":"warptune worker, protocol 0"}}'; cat > /dev/null"#);
    search("--remote exec:./old").exits(1).says("protocol 0").says("protocol 2");
    sandbox
        .tune("search --param N=1..4 --remote exec:env --workers 2 -- nothing {N}")
        .refuses("cannot run nothing");
    sandbox.tune("--build make --run ./app --remote exec:env").refuses("--send");
    search(&format!("--remote \"exec:sh -c 'cd /; {TUNE} worker'\"")).ok();
    sandbox.write("app.cu", host_program("")).tune("app.cu --remote exec:env").refuses("it has no GPU");
    sandbox.tune("run app.cu --remote exec:env").refuses("did not start on exec:env: it has no GPU");
    sandbox.tune("app.cu --objective spills --remote 'exec:env CUDACXX=/nowhere'").refuses("it has no nvcc");
}

#[test]
fn a_client_with_no_toolkit_tunes_replays_and_runs() {
    let mut sandbox = Sandbox::with_fake_gpu(9, 0, 13000);
    sandbox.set("CUDACXX", "/nowhere/nvcc");
    let remote = format!("--remote 'exec:env CUDACXX={}'", TOOLKIT.path().display());
    sandbox.write("inc/base.h", "#define BASE 8\n").write("input", "");
    sandbox.write(
        "app.cu",
        format!("#include <base.h>\n{}", host_program("ms = BASE / N; passed = !access(argv[1], R_OK);")),
    );
    let options = format!("-I '{}' --exec-args input {remote}", sandbox.path("inc").display());
    let tune =
        format!("app.cu {options} --param N=1,2,4,0 --controls none --timing whole --run-dir run --json");
    let result = sandbox.tune(&tune).ok().json();
    assert_eq!(
        [&result["verdict"], &result["params"], &result["speedup"]],
        [&json!("improved"), &json!({"N": 4}), &json!(4.0)]
    );
    assert!(sandbox.read("run/report.html").contains("4.00") && !result.to_string().contains("/root/tmp"));
    sandbox.tune(&format!("{tune} --resume")).ok().says("Going on from 4 trials");

    let replay =
        sandbox.tune(result["commands"]["replay"].as_str().unwrap().strip_prefix("tune ").unwrap()).ok();
    assert!(replay.stdout.contains("4.000x") && !replay.stderr.contains("other conditions"), "{replay:?}");
    sandbox
        .tune(&format!("run app.cu {options} --apply-controls app_best_config.bin"))
        .ok()
        .prints("Time = 0.002");
    sandbox
        .write("inc/base.h", "#error no\n")
        .tune(&tune.replace("dir run", "dir other"))
        .refuses("inc/base.h:1");
}

#[test]
fn times_are_relative_to_each_workers_baseline_and_models_are_not_mixed() {
    let mut sandbox = Sandbox::with_fake_gpu(9, 0, 13000);
    sandbox.set("FAKE_GPUS", "NVIDIA H100/90,NVIDIA H200/90,NVIDIA H100/90");
    // The last GPU is three times as slow. No candidate ends until both have measured their baselines.
    let body = r#"const char* gpu = getenv("CUDA_VISIBLE_DEVICES"); ms = (*gpu == '2' ? 24.0 : 8.0) / N; passed = *gpu != '1';
        if (N == 1) fclose(fopen(gpu, "w"));
        while (N > 1 && (access("0", F_OK) || access("2", F_OK))) usleep(1000);"#;
    sandbox.write("app.cu", host_program(body));
    let tune = "app.cu --param N=1..24 --generations 2 --controls none --timing whole --json";
    let run =
        sandbox.tune(&format!("{tune} --run-dir run")).ok().says("Using 2 GPUs").says("Leaving out 1 GPU");
    assert_eq!(run.json()["params"], json!({"N": 24}));
    assert_eq!(check_whole(&sandbox, "run/journal.jsonl", 24), 2);
    let wholes = sandbox
        .trials("run")
        .into_iter()
        .map(|trial| trial["score"].as_f64().unwrap() * trial["params"]["N"].as_f64().unwrap());
    assert_eq!(wholes.map(|ms| (ms * 10.0).round() as i64).collect::<HashSet<_>>().len(), 1);

    let mixed = "--remote 'exec:env CUDA_VISIBLE_DEVICES=0' --remote 'exec:env CUDA_VISIBLE_DEVICES=1'";
    sandbox
        .tune(&format!("search --param N=1..9 {mixed} -- sh -c 'sleep 0.3; echo 1'"))
        .ok()
        .says("different models");
}

#[test]
fn the_lead_is_replaced_in_the_search_and_in_the_confirmation() {
    let sandbox = Sandbox::new();
    let count = sandbox.path("count").display().to_string();
    // The winner's tenth run comes after the search.
    let again = format!(
        r#"if (N == 6) {{ FILE* f = fopen("{count}", "a"); fputc('.', f); long n = ftell(f); fclose(f); if (n == 10) kill(getppid(), 9); }} printf("#
    );
    sandbox.write("app.cu", killing_program(&sandbox).replace("printf(", &again));
    let run = sandbox
        .tune("app.cu --param N=1..6 --controls none --objective time --remote exec:env --run-dir run --json")
        .ok();
    assert_eq!(run.stderr.matches("The run goes on with").count(), 2, "{}", run.stderr);
    assert_eq!([&run.json()["params"]["N"], &run.json()["trials"]], [6, 6]);
    check_whole(&sandbox, "run/journal.jsonl", 6);
}

#[test]
fn a_worker_on_which_the_program_checks_less_does_not_take_the_lead() {
    let sandbox = crate::in_place::planted(Sandbox::with_simulator());
    let mark = sandbox.path("killed").display().to_string();
    let kill = format!(r#"if (VARIANT == 1 && !mkdir("{mark}", 0700)) kill(getppid(), SIGKILL), pause();"#);
    let mute = format!(r#"{kill} if (!access("{mark}", F_OK))"#);
    let program = sandbox.read("app.cu").replace(r#"if (asked("quiet"))"#, &mute);
    sandbox
        .write("app.cu", format!("#include <csignal>\n#include <sys/stat.h>\n#include <unistd.h>\n{program}"))
        .tune("app.cu --param VARIANT=1 --controls none --remote exec:env --shared-folder")
        .exits(1)
        .says("the program cannot be checked there as it was on the first worker");
}

#[test]
fn a_lead_that_hangs_in_the_driver_is_replaced_and_one_with_a_slow_program_is_not() {
    let mut sandbox = crate::real_programs::monitored();
    let slow = sandbox.path("slow").display().to_string();
    sandbox.set("HANG", sandbox.path("hang"));
    sandbox
        .write("hang", "")
        .write("app.cu", host_program(&format!(r#"ms /= N; if (!mkdir("{slow}", 0700)) sleep(15);"#)));
    let tune = "app.cu --param N=1,2 --controls none --timing whole --nvcc-options '-include sys/stat.h'";
    let run = sandbox.tune(&format!("{tune} --remote exec:env --worker-timeout 3 --run-dir run --json")).ok();
    assert_eq!(run.stderr.matches("is lost: it has made no progress in 12s").count(), 1, "{}", run.stderr);
    assert_eq!([&run.json()["params"]["N"], &run.json()["trials"]], [2, 2]);
    assert!(!sandbox.path("hang").exists());
    wait_until(|| sandbox.processes().is_empty());
}

#[test]
fn an_interrupt_keeps_the_best_so_far_and_a_kill_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", host_program("ms /= N; if (N == 3) pause();"));
    for (signal, run) in [(Signal::INT, "first"), (Signal::KILL, "second")] {
        let line = format!(
            "app.cu --param N=2,3 --controls none --objective time --remote exec:env --workers 2 --run-dir {run} --json"
        );
        let child =
            sandbox.command(TUNE, &line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        wait_until(|| {
            sandbox.processes().iter().any(|line| line.ends_with("/program\0"))
                && sandbox.path(&format!("{run}/journal.jsonl")).exists()
        });
        kill_process(Pid::from_child(&child), signal).unwrap();
        let ended = Ran::from(child.wait_with_output().unwrap());
        if signal == Signal::INT {
            assert_eq!(ended.exits(130).json()["verdict"], "interrupted");
            assert!(sandbox.path("first/unconfirmed_config.bin").exists());
        }
        wait_until(|| sandbox.processes().is_empty());
    }
}

#[test]
fn programs_and_jobs_are_timed_in_place_on_several_gpus() {
    let mut sandbox = crate::in_place::planted(Sandbox::with_simulator());
    sandbox.set("FAKE_GPUS", "NVIDIA H100/90,NVIDIA H100/90");
    let run = sandbox.tune("app.cu --timing in-place --param VARIANT=0..2 --controls ptx --time-budget 15 --run-dir run --json").ok();
    let result = run.json();
    assert_eq!(
        [&result["verdict"], &result["params"]["VARIANT"], &result["verified"]],
        [&json!("improved"), &json!(1), &json!(true)]
    );
    assert!(!run.stderr.contains("left out"), "{}", run.stderr);

    crate::jobs::planted_faults_are_caught(sandbox);
}

#[test]
fn the_library_runs_a_command_on_workers() {
    let space = Space::builder().parameter(Parameter::range("x", 1..=9, 1)).build().unwrap();
    let remote = Remote::new([format!("exec:{TUNE} worker")]).unwrap().workers(2);
    let result = remote.search(Search::new(space).maximize(), ["echo", "{x}"], |_| {}).unwrap();
    assert_eq!((result.best().unwrap().score(), result.trials().len()), (9.0, 9));
}
