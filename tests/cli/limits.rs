//! Input past the stated limits is refused, with little memory to do it in.

use crate::support::{Ran, Sandbox, TUNE, blob, host_program, site};

fn capped(sandbox: &Sandbox, line: &str) -> Ran {
    sandbox.script("capped", "ulimit -v 1000000; exec \"$@\"");
    sandbox.run(sandbox.path("capped"), &format!("'{TUNE}' {line}"))
}

#[test]
fn space_files_past_their_limits_are_refused() {
    let sandbox = Sandbox::new();
    let many = |count: usize, entry: &str| {
        let entries: Vec<String> = (0..count).map(|name| format!(r#""p{name}": {entry}"#)).collect();
        format!(r#"{{"parameters": {{{}}}}}"#, entries.join(","))
    };
    let constraints = |text: String| format!(r#"{{"parameters": {{"A": [1]}}, "constraints": [{text}"A"]}}"#);
    for (text, cause) in [
        (many(10_001, "[1]"), "limit of 10000 parameters"),
        (many(9000, r#"{"range": [1, 100000]}"#), "limit of 2000000 values"),
        (r#"{"parameters": {"g": "#.repeat(100_000), "nests deeper than the limit"),
        (constraints(r#""A","#.repeat(10_000)), "limit of 10000 constraints"),
        (constraints(format!(r#""{}A","#, "(".repeat(500))), "nests deeper than 64"),
    ] {
        capped(sandbox.write("space.json", text), "search --space space.json --sample 1").refuses(cause);
    }
    capped(&sandbox, "search --space /dev/zero --sample 1").refuses("limit of 4 MiB");
    capped(&sandbox, &format!("search --param N={} --sample 1", "1..99999,".repeat(9000)))
        .refuses("more than 100000 values");
    capped(sandbox.write("space.json", many(10_000, "[1, 2]")), "search --space space.json --sample 1").ok();
}

#[test]
fn an_endless_blob_and_endless_output_are_cut_off() {
    let sandbox = Sandbox::new();
    capped(&sandbox, "show /dev/zero").refuses("limit of 64 MiB");
    capped(&sandbox, "search --param N=1 -- yes").exits(1).says("printed more than 64 MiB");
}

#[test]
fn a_stuck_compile_is_ended_and_recorded() {
    let sandbox = Sandbox::new();
    // Each level doubles the one before, and all of it expands to nothing.
    let levels: String = (1..48).map(|level| format!("#define L{level} L{0} L{0}\n", level - 1)).collect();
    let source = format!("#define L0\n{levels}{}", host_program("\n#if N == 9\nL47\n#endif\nms /= N;"));
    let line = "app.cu --objective time --controls none --param N=2,3,9 --compile-timeout 25 --json";
    let result = sandbox.write("app.cu", source).tune(line).ok().json();
    assert_eq!(result["invalid_by_cause"], serde_json::json!({"build_timeout": 1}));
    crate::support::wait_until(|| sandbox.processes().is_empty());
}

#[test]
fn a_source_or_header_past_the_limit_is_refused_before_it_is_compiled() {
    let sandbox = Sandbox::new();
    sandbox.write("app.cu", "#include \"huge.cu\"\n").write("huge.cu", "// a start\n");
    std::fs::File::options().write(true).open(sandbox.path("huge.cu")).unwrap().set_len(2 << 30).unwrap();
    for line in ["huge.cu", "app.cu", "run --compile-only huge.cu", "run --compile-only app.cu"] {
        capped(&sandbox, &format!("{line} --arch 90")).refuses("huge.cu is larger than the limit of 256 MiB");
    }
}

#[test]
fn the_loops_of_a_large_source_are_found_in_little_memory() {
    let sandbox = Sandbox::new();
    // A tree of all this would take more than the cap. The compiler skips it.
    let unused = format!("#if 0\nint table[] = {{{}}};\n#endif\n", "1,2,3,4,5,6,7,8,\n".repeat(400_000));
    sandbox
        .write("k.cu", unused + "__global__ void k(int* out, int n) { while (n--) out[n] += out[n + 1]; }");
    sandbox.write("k.bin", blob(&[site("unroll", "k.cu:k:while(n--)", "k.cu", 2)]));
    sandbox.script("capped", "ulimit -d 400000; exec \"$@\"");
    sandbox.run(sandbox.path("capped"), &format!("'{TUNE}' nvcc -ptx k.cu --apply-controls k.bin")).ok();
}
