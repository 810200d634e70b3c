//! The library's `Tuner`, with workers and with a project's own commands.

use std::env;
use std::path::Path;

use warptune::{
    Argument, ControlSet, DataType, ErrorKind, Goal, Job, Parameter, Remote, Space, TimingMode, Tuner,
};

use crate::support::{Sandbox, TOOLKIT, TUNE, host_program};

#[test]
fn a_job_that_is_made_in_code_is_tuned_on_workers() {
    let sandbox = Sandbox::new();
    sandbox.write("k.cu", "__global__ void k(float* p) { for (int i = 0; i < N; ++i) p[i] = __sinf(p[i]); }");
    let space = Space::builder().parameter(Parameter::choice("N", [4, 2, 1]));
    let tune = |space| {
        let job =
            Job::new(sandbox.path("k.cu"), "k").argument(Argument::buffer("p", DataType::F32, 4).output());
        Tuner::job(job.grid([1]).block([1]).space(space))
            .goal(Goal::Registers)
            .controls(ControlSet::None)
            .nvcc(TOOLKIT.path())
            .workers(Remote::new([format!("exec:{TUNE} worker")]).unwrap())
            .run_dir(sandbox.path("run"))
            .output(sandbox.path("best.bin"))
            .run(|_| {})
    };
    let refusal = tune(space.clone().constraint_fn(["N"], |_| true)).unwrap_err();
    assert!(refusal.kind() == ErrorKind::Input && refusal.to_string().contains("not a closure"), "{refusal}");
    assert_eq!(tune(space.constraint("N > 1")).unwrap().blob().params().to_string(), "N=2");
    assert!(sandbox.trials("run").iter().map(|trial| &trial["details"]["worker"]).eq([1, 1].iter()));
}

/// The project is built in the current folder, so the test runs itself again in one of its own.
#[test]
fn a_project_is_tuned_through_the_tune_on_the_path() {
    if env::var_os("IS_IN_PROJECT").is_some() {
        let tuner = Tuner::default().build_command("nvcc -arch=sm_90 app.cu -o app").run_command("./app");
        let outcome = tuner.goal(Goal::Time).controls(ControlSet::None).run(|_| {});
        return println!("{:?}", outcome.map(|outcome| outcome.speedup()).map_err(|error| error.to_string()));
    }
    let mut sandbox = Sandbox::new();
    sandbox.write("app.cu", host_program("// tune: N = 4\nms /= N;"));
    sandbox.set("IS_IN_PROJECT", "1");
    let (this, line) = (env::current_exe().unwrap(), "--nocapture tuner::a_project_is_tuned");
    sandbox.set("PATH", "/usr/bin:/bin");
    sandbox.run(&this, line).ok().prints("none of this release is on the PATH");
    sandbox.set("PATH", format!("{}:/usr/bin:/bin", Path::new(TUNE).parent().unwrap().display()));
    sandbox.run(&this, line).ok().prints("Ok(Some(4.0))");
}

#[test]
fn settings_that_contradict_each_other_are_refused_before_anything_runs() {
    let app = || Tuner::new(["app.cu"]);
    for (tuner, cause) in [
        (app().kernels(["k"]).timing(TimingMode::Whole), "do not go with --timing whole"),
        (app().tolerance(-1.0, 0.0), "not negative"),
        (app().tolerance(0.0, f64::NAN), "finite"),
        (app().build_command("make"), "cannot be given too"),
        (Tuner::default(), "no source file"),
    ] {
        let error = tuner.run(|_| {}).unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.to_string().contains(cause), "{error}");
    }
}
