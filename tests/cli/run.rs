//! `tune run`, and choosing a GPU by its name.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{Ran, Sandbox, TOOLKIT, TUNE, blob, host_program, wait_until};

const PROGRAM: &str = r#"#include <cstdio>
#include <cstdlib>
#include <unistd.h>
#include "word.h"
int main(int count, char** arguments) {
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    printf("%s on [%s]", WORD, visible);
    for (int i = 1; i < count; ++i) printf(" <%s>", arguments[i]);
    puts(""), fflush(stdout);
    if (count == 2 && *arguments[1] == 'r') return getchar() - '0';
    if (count == 2 && *arguments[1] == 'w') pause();
    if (count == 2 && *arguments[1] == 'a') abort();
}
"#;

fn machine() -> Sandbox {
    let mut sandbox = Sandbox::with_fake_gpu(8, 0, 13000);
    sandbox.set("FAKE_GPUS", "NVIDIA A100-SXM4-80GB/80,NVIDIA A10/86,NVIDIA H200/90,NVIDIA H200/90");
    sandbox.write("app.cu", PROGRAM).write("my inc/word.h", "#ifndef WORD\n#define WORD \"hello\"\n#endif\n");
    sandbox
}

#[test]
fn it_runs_with_its_arguments_its_input_and_its_status() {
    let sandbox = machine();
    let run = sandbox
        .tune(r#"run app.cu --include-dir 'my inc' --exec-args "'a b' -c" -- 'd e'"#)
        .ok()
        .says("for sm_80");
    assert_eq!(run.stdout, "hello on [] <a b> <-c> <d e>\n");
    sandbox.tune("run app.cu -I 'my inc' -- abort").exits(134).says("SIGABRT");

    let mut command = sandbox.command(TUNE, "run app.cu -I 'my inc' --exec-args read");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"7").unwrap();
    Ran::from(child.wait_with_output().unwrap()).exits(7);
    assert!(!sandbox.path("app").exists());
    assert_eq!(std::fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
}

#[test]
fn a_name_or_an_architecture_picks_the_gpu() {
    let mut sandbox = machine();
    let run = |sandbox: &Sandbox, more: &str| sandbox.tune(&format!("run app.cu -I 'my inc' {more}"));
    run(&sandbox, "-g a10").ok().says("for sm_86").prints("on [1]");
    run(&sandbox, "--arch 90a").ok().says("for sm_90a").prints("on [2,3]");
    run(&sandbox, "--gpu L40S").refuses("no L40S").says("NVIDIA A10 (sm_86)");
    run(&sandbox, "--gpu H200 --arch 80").refuses("cannot run on the H200");
    run(&sandbox, "--gpu Z80").refuses("H100 H200");
    run(&sandbox, "--gpu V100 --compile-only").refuses("cannot build for sm_70");
    sandbox.set("CUDA_VISIBLE_DEVICES", "3,1");
    run(&sandbox, "--gpu H200").ok().prints("on [3]");

    sandbox.write("host.cu", host_program(r#"passed = *getenv("CUDA_VISIBLE_DEVICES") == '1';"#));
    let result =
        sandbox.tune("host.cu --gpu A10 --benchmark-only --runs 1 --timing whole --json").ok().json();
    assert_eq!([&result["conditions"]["gpu"], &result["conditions"]["arch"]], ["NVIDIA A10", "sm_86"]);
    sandbox.tune("host.cu --gpu B300").refuses("no B300").says("--objective spills");
    sandbox.tune("host.cu --gpu B300 --objective spills --benchmark-only").ok().says("for sm_103a");
}

#[test]
fn with_no_gpu_it_only_compiles_and_never_replaces_a_source() {
    let sandbox = Sandbox::new();
    sandbox
        .write("app.cu", host_program("ms = N;"))
        .write("n.bin", blob(&[json!({"kind": "macro", "name": "N", "value": 5})]));
    sandbox.tune("run app.cu").refuses("no GPU").says("--compile-only");
    assert_eq!(sandbox.tune("run app.cu --compile-only --apply-controls n.bin").ok().stdout, "");
    sandbox.run(sandbox.path("app"), "").ok().prints("Time = 0.005");
    sandbox.tune("run app.cu --compile-only -o other --nvcc-flags '-DN=3'").ok();
    sandbox.run(sandbox.path("other"), "").ok().prints("Time = 0.003");
    sandbox.tune("run app.cu --compile-only -o app.cu").refuses("is not a program");
    sandbox
        .write("bad.cu", "int main() { nothing; }")
        .tune("run bad.cu --compile-only")
        .refuses("bad.cu(1): error");
}

#[test]
fn a_watch_starts_again_when_a_header_changes_and_outlives_an_error() {
    let sandbox = machine();
    let log = File::create(sandbox.path("log")).unwrap();
    let mut command = sandbox.command(TUNE, "run app.cu -I 'my inc' --watch -- wait");
    let mut child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    let wait_for = |text: &str| wait_until(|| sandbox.read("log").contains(text));
    wait_for("hello on");
    sandbox.write("my inc/word.h", "#include \"new.h\"\n");
    wait_for("new.h: No such file");
    sandbox.write("my inc/new.h", "#define WORD \"again\"\n");
    wait_for("again on");
    sandbox.write("my inc/word.h", "#define NEXT <last.h>\n#include NEXT\n");
    wait_for("last.h: No such file");
    sandbox.write("my inc/last.h", "#define WORD \"last\"\n");
    wait_for("last on");
    assert_eq!(sandbox.processes().iter().filter(|line| line.ends_with("/app\0wait\0")).count(), 1);
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    wait_until(|| sandbox.processes().is_empty());
}

#[test]
fn on_a_worker_it_gets_its_input_and_the_program_comes_back() {
    let sandbox = machine();
    let run = "run app.cu -I 'my inc' --remote exec:env";
    let piped =
        |input: &str, more: &str| sandbox.run("sh", &format!(r#"-c "{input} | {TUNE} {run} {more}""#));
    // The rest of this input is never read, and has no end.
    piped("yes 7", "--keep-binary -- read").exits(7).says("The program is app");
    sandbox.run(sandbox.path("app"), "x").ok().prints("hello on [] <x>");
    sandbox.tune(&format!("{run} -- read")).exits(256 - 1 - i32::from(b'0'));

    let bytes: Vec<u8> = (0..3_000_000_u32).map(|number| (number % 251) as u8).collect();
    sandbox.write("in", &bytes).write("app.cu", "#define ECHO \"echo.h\"\n#include ECHO");
    sandbox.write(
        "echo.h",
        "#include <cstdio>\nint main() { for (int c; (c = getchar()) != EOF;) putchar(c); }",
    );
    piped("cat in", "> out").ok();
    assert!(sandbox.bytes("out") == bytes);

    for (output, cause) in [("app.cu", "is not a program"), ("gone/app", "cannot be saved as gone/app")] {
        assert!(!sandbox.tune(&format!("{run} -o {output}")).refuses(cause).stderr.contains("Started"));
    }
    wait_until(|| sandbox.processes().is_empty());
}

#[test]
fn a_worker_with_no_gpu_compiles_for_a_client_with_no_toolkit() {
    let mut sandbox = Sandbox::new();
    sandbox.set("CUDACXX", "/nowhere/nvcc");
    let remote = format!("--remote 'exec:env CUDACXX={}'", TOOLKIT.path().display());
    sandbox
        .write("app.cu", host_program(""))
        .tune(&format!("run app.cu --compile-only --arch 90 {remote}"))
        .ok();
    sandbox.run(sandbox.path("app"), "").ok().prints("Time = 0.008");
}
