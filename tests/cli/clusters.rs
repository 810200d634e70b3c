//! Workers through a real sshd, Slurm and Ray, and Modal's real signatures. Each test runs itself again in
//! namespaces of its own, where loopback is the only network and nothing outlives it.

use std::process::{Command, Stdio};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Ran, Sandbox, TOOLKIT, TUNE, host_program, wait_until};
use crate::workers::{check_whole, killing_program, killing_script};

/// Gives a sandbox only inside.
fn isolated() -> Option<Sandbox> {
    if env::var_os("ISOLATED").is_some() {
        let mut sandbox = Sandbox::new();
        sandbox.run("ip", "link set lo up").ok();
        sandbox.set("HOME", sandbox.path(""));
        return Some(sandbox);
    }
    let mut unshare = Command::new("unshare");
    unshare.args([
        "-n",
        "-u",
        "-p",
        "-f",
        "--mount-proc",
        "--kill-child",
        "sh",
        "-c",
        "\"$@\"; exit $?",
        "sh",
    ]);
    unshare.arg(env::current_exe().unwrap()).args([
        "--ignored",
        "--exact",
        thread::current().name().unwrap(),
    ]);
    Ran::from(unshare.env("ISOLATED", "1").env("CUDACXX", TOOLKIT.path()).output().unwrap())
        .ok()
        .prints("1 passed");
    None
}

/// The daemons keep the script's streams, so those go to a file.
fn start(sandbox: &Sandbox, script: &str) {
    sandbox.write("start.sh", script);
    let run = sandbox.run("sh", "-c 'sh start.sh > start.log 2>&1'");
    assert_eq!(run.status, Some(0), "{}", sandbox.read("start.log"));
}

/// A worker is killed in each of two searches, of a command and of a program, and every trial ends all the same.
fn survives_kills(sandbox: &Sandbox, tune: &str, remote: &str, workers: usize) {
    let in_client = |line: String| -> Ran {
        sandbox.command(tune, &line).current_dir(sandbox.path("client")).output().unwrap().into()
    };
    sandbox.write("client/score.sh", killing_script(sandbox, workers));
    let run = in_client(format!(
        "search --param N=1..24 --run-dir ../commands --json {remote} -- sh score.sh {{N}}"
    ));
    assert_eq!(run.ok().says("is lost").json()["params"], json!({"N": 1}));
    assert_eq!(check_whole(sandbox, "commands/journal.jsonl", 24), workers);

    sandbox.write("client/app.cu", killing_program(sandbox));
    let nvcc = TOOLKIT.path().display();
    let line = format!(
        "app.cu --param N=1..6 --controls none --objective time --nvcc {nvcc} --run-dir ../programs --json {remote}"
    );
    let result = in_client(line).ok().says("is lost").json();
    assert_eq!([&result["verdict"], &result["params"]], [&json!("improved"), &json!({"N": 6})]);
    check_whole(sandbox, "programs/journal.jsonl", 6);
    assert!(sandbox.path("client/app_best_config.bin").exists());
    wait_until(|| sandbox.run("pgrep", "-f 'tune worker'").status == Some(1));
}

#[test]
#[ignore = "needs root, and sshd"]
fn ssh_sends_the_binary_and_survives_a_kill() {
    let Some(mut sandbox) = isolated() else { return };
    sandbox.write("client/.keep", "").run("cp", &format!("{TUNE} client/tune")).ok();
    start(&sandbox, include_str!("../fixtures/clusters/ssh.sh"));
    sandbox.set("PATH", format!("{}:{}", sandbox.path("shims").display(), env::var("PATH").unwrap()));
    wait_until(|| sandbox.run("ssh", "-p 2222 127.0.0.2 true").status == Some(0));
    let tune = sandbox.path("client/tune").display().to_string();
    survives_kills(&sandbox, &tune, "--remote ssh://127.0.0.2:2222 --remote ssh://root@127.0.0.3:2222", 2);
    assert_eq!(fs::read_dir(sandbox.path("far/workers")).unwrap().count(), 1);
    sandbox
        .tune("search --param N=1,2 --remote ssh://127.0.0.2:1 -- echo 1")
        .exits(1)
        .says("Connection refused");
}

#[test]
#[ignore = "needs root, and Slurm"]
fn slurm_survives_a_kill_and_a_job_that_never_starts() {
    let Some(mut sandbox) = isolated() else { return };
    sandbox.set("SLURM_CONF", "/run/slurm/slurm.conf");
    start(&sandbox, include_str!("../fixtures/clusters/slurm.sh"));
    survives_kills(&sandbox, TUNE, "--remote 'slurm=--partition main --time 10' --workers 2", 2);
    // There are two GPUs, so the third waits in the queue, and must leave it.
    sandbox.tune("search --param N=1..4 --remote slurm --workers 3 -- echo {N}").ok();
    wait_until(|| sandbox.run("squeue", "--noheader").stdout.is_empty());
    sandbox.tune("search --param N=1,2 --remote 'slurm=-p none' -- echo 1").exits(1).says("nvalid partition");
}

#[test]
#[ignore = "needs root, and Slurm"]
fn slurm_gives_each_worker_a_gpu_its_cores_and_the_environment() {
    let Some(mut sandbox) = isolated() else { return };
    sandbox.set("SLURM_CONF", "/run/slurm/slurm.conf");
    start(&sandbox, include_str!("../fixtures/clusters/slurm.sh"));
    // As in a batch job with `--export=NONE`.
    sandbox.set("SLURM_EXPORT_ENV", "NONE");
    sandbox.set("MINE", "7");
    sandbox.write("has.sh", "set -u; echo $MINE $SLURM_GPUS_ON_NODE $SLURM_CPUS_ON_NODE");
    let has = "--objective mine,gpus,cpus --json -- sh has.sh";
    for (own, cpus) in
        [("--gres=tmp:2", 1.0), ("--gres tmp:2 -c 3", 3.0), ("--gres-flags=disable-binding", 1.0)]
    {
        let result = sandbox.tune(&format!("search --param N=1 --remote 'slurm={own}' {has}")).ok().json();
        assert_eq!(result["front"][0]["scores"], json!([7.0, 1.0, cpus]), "{own}");
    }

    // Each run waits for the other, so both workers must be there at once.
    sandbox
        .write("meet.sh", "touch here$1; until [ -e here1 ] && [ -e here2 ]; do sleep 0.1; done; sh has.sh");
    for gpus in ["--gres=gpu:2", "--gpus=2", "--gpus-per-node=2"] {
        let search = "search --param N=1,2 --remote slurm --workers 2 --shared-folder --run-timeout 20";
        let line =
            format!("{gpus} -n 1 -c 6 --mem=500 '{TUNE}' {search} {}", has.replace("has.sh", "meet.sh {N}"));
        let result = sandbox.run("salloc", &line).ok().json();
        let found = [&result["invalid"], &result["front"][0]["scores"]];
        assert_eq!(found, [&json!(0), &json!([7.0, 1.0, 3.0])], "{gpus}");
        sandbox.run("rm", "here1 here2").ok();
    }

    sandbox.write("app.cu", host_program(r#"ms = atoi(getenv("SLURM_CPUS_ON_NODE"));"#));
    sandbox.tune("app.cu --objective time --benchmark-only --remote slurm").ok().prints("4.000 ms");
}

#[test]
#[ignore = "needs root, and Ray"]
fn ray_uses_every_gpu_and_survives_a_kill() {
    let Some(mut sandbox) = isolated() else { return };
    for (name, value) in [
        ("RAY_USAGE_STATS_ENABLED", "0"),
        ("RAY_USAGE_STATS_REPORT_URL", "http://127.0.0.1:1"),
        ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0"),
        ("RAY_TMPDIR", "/run"),
        ("CUDA_VISIBLE_DEVICES", "0,1"),
    ] {
        sandbox.set(name, value);
    }
    start(&sandbox, include_str!("../fixtures/clusters/ray.sh"));
    survives_kills(&sandbox, TUNE, "--remote ray=127.0.0.2:6379", 3);
}

fn modal_calls(sandbox: &Sandbox) -> Vec<Value> {
    let log = fs::read_to_string(sandbox.path("modal.log")).unwrap_or_default();
    log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
#[ignore = "needs root, and Modal's package"]
fn modal_is_paid_only_when_asked_and_every_sandbox_is_ended() {
    let Some(_) = isolated() else { return };
    // The stand-in's sandbox shares the fake driver, so the card that is missing here is of the same kind.
    let mut sandbox = Sandbox::with_fake_gpu(9, 0, 13000);
    sandbox.write("python/sitecustomize.py", include_str!("../fixtures/clusters/sitecustomize.py"));
    sandbox.write("app.cu", host_program("if (argc > 1) return puts(argv[1]), 7;"));
    sandbox.set("HOME", sandbox.path(""));
    sandbox.set("PYTHONPATH", sandbox.path("python"));
    sandbox.set("MODAL_LOG", sandbox.path("modal.log"));
    sandbox.tune("run app.cu --gpu H100").refuses("not signed in").says("--remote ssh://HOST");
    sandbox.set("MODAL_TOKEN_ID", "made-up");
    sandbox.set("MODAL_TOKEN_SECRET", "made-up");
    sandbox.tune("run app.cu --gpu H100 --local").refuses("--local");
    sandbox.tune("run app.cu --gpu V100").refuses("Modal has no V100");
    sandbox.tune("app.cu --gpu H100").refuses("add --remote");
    sandbox.tune("app.cu --remote modal").refuses("which GPU");
    assert!(modal_calls(&sandbox).is_empty());

    let run = sandbox.tune("run app.cu --gpu H100 --exec-args \"'a b'\"").exits(7);
    assert!(
        run.stderr.starts_with("This machine has no H100")
            && run.stderr.contains("costs money")
            && run.stdout == "a b\n"
    );
    let created = &modal_calls(&sandbox)[0];
    assert_eq!([&created["gpu"], &created["timeout"]], [&json!("H100!"), &json!(3600)]);

    let search = "search --param N=1..999 --remote modal=ubuntu --sandbox-timeout 5m --workers 2";
    sandbox.tune(&format!("{search} --evaluations 4 -- echo {{N}}")).ok();
    for (place, image, python) in [
        ("modal", "nvidia/cuda:13.0.1-devel-ubuntu24.04", json!("3.12")),
        ("modal --gpu B300", "nvidia/cuda:13.1.0-devel-ubuntu24.04", json!("3.12")),
        ("modal=ubuntu", "ubuntu", json!("3.12")),
        ("modal=python:3.13", "python:3.13", Value::Null),
    ] {
        sandbox.tune(&format!("search --param N=1 --remote {place} -- echo 1")).ok();
        let created = modal_calls(&sandbox).into_iter().rfind(|call| call["call"] == "create").unwrap();
        assert_eq!([&created["image"], &created["add_python"]], [&json!(image), &python]);
    }
    let old = "--remote modal=nvidia/cuda:12.8.1-devel-ubuntu24.04 --gpu B300";
    sandbox.tune(&format!("search --param N=1 {old} -- echo 1")).refuses("needs CUDA 13.1");
    for (signal, name) in [(Signal::INT, "interrupted"), (Signal::KILL, "killed")] {
        let line = format!("{search} -- sh -c 'touch \"$0\"; sleep 600' '{}'", sandbox.path(name).display());
        let mut child =
            sandbox.command(TUNE, &line).stderr(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
        wait_until(|| sandbox.path(name).exists());
        kill_process(Pid::from_child(&child), signal).unwrap();
        child.wait().unwrap();
    }
    sandbox.set("MODAL_FAULT", "1");
    sandbox.tune(&format!("{search} -- echo 1")).exits(1).says("preempted");
    wait_until(|| sandbox.processes().is_empty());
    let count = |name: &str| modal_calls(&sandbox).iter().filter(|call| call["call"] == name).count();
    assert!(count("create") >= 6 && count("create") == count("terminate"), "{:?}", modal_calls(&sandbox));
}
