//! Finding a compiler, and fetching one.

use std::os::unix::fs::symlink;

use crate::support::{Sandbox, TOOLKIT, TUNE};

/// A stand-in that only names its release.
fn fake_nvcc(sandbox: &Sandbox, path: &str, release: &str) {
    sandbox.script(path, &format!("echo 'Cuda compilation tools, release {release}, V{release}.1'"));
}

#[test]
fn the_places_are_tried_in_order() {
    let mut sandbox = Sandbox::new();
    let found = |sandbox: &Sandbox, release: &str| {
        sandbox.tune("nvcc --version").ok().prints(&format!("release {release},"))
    };
    for (place, release) in [("named", "12.1"), ("home/bin", "12.2"), ("path", "12.3"), ("old", "11.8")] {
        fake_nvcc(&sandbox, &format!("{place}/nvcc"), release);
    }
    sandbox.write("links/keep", "");
    symlink(TUNE, sandbox.path("links/nvcc")).unwrap();
    let folders = ["links", "old", "path"].map(|name| sandbox.path(name));
    sandbox.set("PATH", std::env::join_paths(folders.iter().chain([&"/bin".into()])).unwrap());
    sandbox.set("CUDA_HOME", sandbox.path("home"));
    sandbox.set("CUDA_PATH", "");

    sandbox.set("CUDACXX", sandbox.path("named/nvcc"));
    found(&sandbox, "12.1");
    sandbox.set("CUDACXX", sandbox.path("old/nvcc"));
    sandbox.tune("nvcc --version").refuses("CUDA 11.8 is too old").says("CUDACXX");
    sandbox.set("CUDACXX", "");
    found(&sandbox, "12.2");
    sandbox.set("CUDA_HOME", "");
    found(&sandbox, "12.3");
}

#[test]
fn nvcc_works_through_a_link() {
    let sandbox = Sandbox::new();
    symlink(TOOLKIT.path(), sandbox.path("linked")).unwrap();
    sandbox
        .write("k.cu", "__global__ void k() {}")
        .tune("k.cu --nvcc ./linked --arch 90 --benchmark-only")
        .ok()
        .prints("registers");
}

#[test]
fn a_fetch_asks_pip_for_one_release_and_keeps_only_a_whole_one() {
    let mut sandbox = Sandbox::new();
    fake_nvcc(&sandbox, "wheel/nvidia/cu13/bin/nvcc", "13.2");
    let (log, wheel) = (sandbox.path("log"), sandbox.path("wheel"));
    let pip = format!(
        r#"[ "$3" = install ] || exit 0; echo "$@" >> {log:?}; cp -r {wheel:?}/* .; [ -e {wheel:?}/online ] || {{ echo no route to host; exit 1; }}"#
    );
    sandbox.script("bin/python3", &pip);
    sandbox.set("PATH", format!("{}:/usr/bin:/bin", sandbox.path("bin").display()));
    sandbox.write("k.cu", "");

    sandbox.tune("k.cu --fetch-toolkit=13.2").exits(1).says("pip could not install").says("no route to host");
    assert!(!sandbox.path("cache/toolkits/cuda-13.2").exists());
    sandbox.write("wheel/online", "").write("wheel/nvidia/cu13/lib/libnvrtc.so.13", "");
    for _ in 0..2 {
        sandbox.tune("k.cu --fetch-toolkit=13.2").says("nvcc 13.2.1 at").says("cache/toolkits/cuda-13.2");
    }
    assert_eq!(sandbox.read("log").matches("]>=13.2,<13.3").count(), 2);
}

#[test]
fn an_old_driver_is_told_what_to_install() {
    let sandbox = Sandbox::with_fake_gpu(8, 0, 12040);
    sandbox.write("k.cu", "").tune("k.cu --fetch-toolkit=13.0").exits(1).says("install CUDA 12.4");
}
